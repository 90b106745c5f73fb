//! The parts of a kernel's launch attributes that the compiler needs. Python reads and checks the rest.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Expr, Ident, ItemFn, LitInt, MetaNameValue, Token, parse_quote};

/// Moves an attribute that is written above `#[kernel]` to below it, where `#[kernel]` can read it.
pub fn follow_kernel(name: &str, options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else { return item };
    if find(&function.attrs, "kernel").is_some() {
        let name = Ident::new(name, Span::call_site());
        function.attrs.push(parse_quote!(#[::cuda_device::#name(#options)]));
    }
    quote!(#function)
}

/// Returns the marker call that gives an entry its `.maxntid`, `.minnctapersm`, `.reqntid` and `.reqnctapercluster`.
pub fn marker(attributes: &[Attribute]) -> syn::Result<TokenStream> {
    let mut numbers = vec![quote!(0); 5];
    if let Some(bounds) = find(attributes, "launch_bounds") {
        let given = bounds.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
        if !matches!(given.len(), 1 | 2) {
            return Err(Error::new_spanned(
                bounds,
                "write #[launch_bounds(threads)] or #[launch_bounds(threads, blocks)]",
            ));
        }
        numbers.splice(..given.len(), given.iter().map(|number| quote!(#number)));
    }
    match clause(attributes, "block")? {
        Some(Expr::Tuple(block)) if block.elems.len() == 3 => {
            numbers.splice(2.., block.elems.iter().map(|side| quote!(#side)));
        }
        Some(other) => return Err(Error::new_spanned(other, "write the block as (x, y, z)")),
        None => {}
    }
    numbers.extend(cluster_shape(attributes)?.map(|side| quote!(#side)));
    Ok(quote!(::cuda_device::markers::launch(#(const { #numbers }),*);))
}

/// Returns the blocks along each axis of a cluster, or zeros if the kernel has no clusters.
fn cluster_shape(attributes: &[Attribute]) -> syn::Result<[u32; 3]> {
    let Some(cluster) = find(attributes, "cluster_launch") else { return Ok([0; 3]) };
    let fix = || Error::new_spanned(cluster, "write #[cluster_launch(x, y, z)], with one to three positive literals");
    let given = cluster.parse_args_with(Punctuated::<LitInt, Token![,]>::parse_terminated).map_err(|_| fix())?;
    let mut shape = [1; 3];
    for (side, literal) in shape.iter_mut().zip(&given) {
        *side = literal.base10_parse()?;
    }
    if !(1..=3).contains(&given.len()) || shape.contains(&0) { Err(fix()) } else { Ok(shape) }
}

/// Returns an expression for the `LaunchContext` whose type matches the kernel's contract.
pub fn context(attributes: &[Attribute]) -> syn::Result<TokenStream> {
    let text = |name| Ok::<_, Error>(clause(attributes, name)?.map(|value| quote!(#value).to_string()));
    let domain = match text("domain")?.as_deref() {
        Some(rank @ ("1" | "2" | "3")) => format_ident!("Domain{rank}"),
        _ => format_ident!("UnknownDomain"),
    };
    let is_narrow = text("coordinates")?.as_deref() == Some("u32");
    let coordinates = format_ident!("{}Coordinates", if is_narrow { "U32" } else { "Native" });
    let types = quote!(::cuda_device::thread::__internal);
    Ok(
        quote!(&const { unsafe { ::cuda_device::LaunchContext::<#types::#domain, #types::#coordinates>::new_unchecked() } }),
    )
}

fn clause(attributes: &[Attribute], name: &str) -> syn::Result<Option<Expr>> {
    let Some(contract) = find(attributes, "launch_contract") else { return Ok(None) };
    let clauses = contract.parse_args_with(Punctuated::<MetaNameValue, Token![,]>::parse_terminated)?;
    Ok(clauses.into_iter().find(|clause| clause.path.is_ident(name)).map(|clause| clause.value))
}

fn find<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|attribute| attribute.path().segments.last().is_some_and(|last| last.ident == name))
}
