//! The macros of `cuda_device`.
#![feature(allow_internal_unstable)]
#![allow(internal_features)]

use proc_macro::TokenStream;

mod kernel;

/// Makes a function a GPU kernel, which Python can launch by its name.
#[proc_macro_attribute]
#[allow_internal_unstable(abi_ptx)]
pub fn kernel(_options: TokenStream, item: TokenStream) -> TokenStream {
    match syn::parse(item.clone()) {
        Ok(function) => kernel::expand(function).into(),
        // rustc explains broken syntax better than syn does.
        Err(_) => item,
    }
}
