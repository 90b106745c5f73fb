//! `#[kernel]`: keeps the function as it is written, and adds a PTX entry that calls it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Error, FnArg, ItemFn, ReturnType, Signature, Type};

pub fn expand(function: ItemFn) -> TokenStream {
    let entry = entry(&function.sig).unwrap_or_else(Error::into_compile_error);
    quote! { #function #entry }
}

fn entry(signature: &Signature) -> syn::Result<TokenStream> {
    if let ReturnType::Type(_, result) = &signature.output
        && !matches!(&**result, Type::Tuple(tuple) if tuple.elems.is_empty())
    {
        let fix = "a kernel cannot return a value: write it to a `DisjointSlice` parameter";
        return Err(Error::new_spanned(result, fix));
    }
    let (mut parts, mut arguments) = (Vec::new(), Vec::new());
    for (position, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(typed) = input else {
            return Err(Error::new_spanned(input, "a kernel is a free function: it cannot take `self`"));
        };
        let ty = &typed.ty;
        let abi = quote!(<#ty as ::cuda_device::abi::Parameter>);
        let [first, second, third] = [0, 1, 2].map(|part| format_ident!("__parameter{position}_{part}"));
        parts.push(quote!(#first: #abi::First, #second: #abi::Second, #third: #abi::Third));
        arguments.push(quote!(#abi::join(#first, #second, #third)));
    }
    let Signature { ident, generics, .. } = signature;
    let symbol = symbol(&ident.unraw().to_string());
    Ok(quote! {
        const _: () = {
            #[unsafe(export_name = #symbol)]
            unsafe extern "ptx-kernel" fn __entry #generics(#(#parts),*) {
                unsafe { #ident(#(#arguments),*) }
            }
        };
    })
}

/// PTX names are ASCII, so any other character is spelled by its code point.
fn symbol(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii() { c.to_string() } else { format!("_u{:x}_", c as u32) }).collect()
}
