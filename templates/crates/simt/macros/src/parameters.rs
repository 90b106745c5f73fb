//! Turns a kernel's parameters into those of its PTX entry. `cuda_device::abi` says how each type is passed.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, Generics, Meta, PatType, Signature, Type};

/// The code that passes one parameter.
pub struct Passing {
    /// The entry's parameters.
    pub parts: TokenStream,
    /// Marker calls that say whether the first part points at a slice, or at a value that the launch passes whole.
    pub marker: TokenStream,
    /// The expression that builds the kernel's argument from the parts.
    pub argument: TokenStream,
}

/// Returns how each parameter is passed, and removes `#[grid_constant]` from the signature.
pub fn passing(signature: &mut Signature) -> syn::Result<Vec<Passing>> {
    let each = signature.inputs.iter_mut().enumerate().map(|(position, input)| {
        let FnArg::Typed(typed) = input else {
            return Err(Error::new_spanned(input, "a kernel is a free function: it cannot take `self`"));
        };
        let (grid_constant, ty) = (take_grid_constant(typed)?, &typed.ty);
        let module = quote!(::cuda_device::abi);
        let marker = |ty: &Type, is_whole| {
            let (size, align) = (quote!(::core::mem::size_of::<#ty>()), quote!(::core::mem::align_of::<#ty>()));
            quote!(::cuda_device::markers::by_value(#position, const { #is_whole as usize * #size }, const { #align });)
        };
        let (abi, marker) = match grid_constant {
            Some(value) => (quote!(<#ty as #module::Parameter>), marker(&value, quote!(true))),
            None if may_be_over_aligned(ty, &signature.generics) => {
                let is_over_aligned = quote!(#module::is_over_aligned::<#ty>());
                (quote!(<#ty as #module::Parameter<{ #is_over_aligned }>>), marker(ty, is_over_aligned))
            }
            None => (quote!(<#ty as #module::Parameter>), quote!()),
        };
        let [first, second, third] = [0, 1, 2].map(|part| format_ident!("__parameter{position}_{part}"));
        Ok(Passing {
            parts: quote!(#first: #abi::First, #second: #abi::Second, #third: #abi::Third),
            marker: quote!(#marker ::cuda_device::markers::slice(#position, #abi::ELEMENT_SIZE);),
            argument: quote!(#abi::join(#module::same(#first), #module::same(#second), #module::same(#third))),
        })
    });
    // Every parameter is visited before the first error is returned, so that rustc never meets the attribute.
    each.collect::<Vec<_>>().into_iter().collect()
}

/// Removes a parameter's `#[grid_constant]`, and returns the type that it passes by value. These are cuda-oxide's rules.
fn take_grid_constant(parameter: &mut PatType) -> syn::Result<Option<Type>> {
    let attributes: Vec<_> = (parameter.attrs)
        .extract_if(.., |attribute| attribute.path().segments.last().is_some_and(|last| last.ident == "grid_constant"))
        .collect();
    match &attributes[..] {
        [] => return Ok(None),
        [only] if matches!(only.meta, Meta::Path(_)) => {}
        [only] => return Err(Error::new_spanned(only, "#[grid_constant] takes no arguments")),
        [_, second, ..] => return Err(Error::new_spanned(second, "this #[grid_constant] is a duplicate: remove it")),
    }
    let problem = match ungrouped(&parameter.ty) {
        Type::Reference(reference) if reference.mutability.is_some() => "is read-only: write `&T`, and not `&mut T`",
        Type::Reference(reference) if reference.lifetime.as_ref().is_some_and(|lifetime| lifetime.ident != "_") => {
            "lasts for one launch, so it cannot have a named lifetime: write `&T`"
        }
        Type::Reference(reference) if matches!(ungrouped(&reference.elem), Type::Slice(_)) => {
            "needs a size that is known when it is compiled, which a slice lacks: use an array, such as `&[f32; 16]`"
        }
        Type::Reference(reference) => return Ok(Some((*reference.elem).clone())),
        _ => "must be a shared reference: write `&T`, or remove the attribute to pass a copy",
    };
    Err(Error::new_spanned(&parameter.ty, format!("a #[grid_constant] parameter {problem}")))
}

/// Returns whether it is worth asking a type for its alignment, and possible: a const argument cannot use generics.
fn may_be_over_aligned(ty: &Type, generics: &Generics) -> bool {
    let mut excluded = vec!["DisjointSlice".to_owned()];
    excluded.extend(generics.type_params().map(|generic| generic.ident.to_string()));
    excluded.extend(generics.const_params().map(|generic| generic.ident.to_string()));
    excluded.extend(generics.lifetimes().map(|generic| generic.lifetime.ident.to_string()));
    !matches!(ungrouped(ty), Type::Reference(_) | Type::Ptr(_)) && !mentions(ty.to_token_stream(), &excluded)
}

fn mentions(tokens: TokenStream, names: &[String]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), names),
        other => names.contains(&other.to_string()),
    })
}

/// Looks through the invisible group around a type that was a macro's argument.
fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        other => other,
    }
}
