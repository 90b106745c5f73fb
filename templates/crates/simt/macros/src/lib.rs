//! The macros of `cuda_device`.
#![feature(allow_internal_unstable)]
#![allow(internal_features)]

use proc_macro::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, ItemFn, ItemStatic, Type, parse_quote};

mod assembly;
mod instructions;
mod kernel;
mod launch;
mod parameters;
mod printf;
mod unroll;
mod verify;

/// Makes a function a GPU kernel, which Python can launch by its name.
#[proc_macro_attribute]
#[allow_internal_unstable(abi_ptx)]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    on_function(item, |function| kernel::expand(options.into(), function))
}

/// Marks a function that kernels call. It may then use `thread::index_1d` and `#[unroll]`.
#[proc_macro_attribute]
pub fn device(_: TokenStream, item: TokenStream) -> TokenStream {
    on_function(item, |function| {
        let is_opaque =
            |input: &&FnArg| matches!(input, FnArg::Typed(typed) if matches!(*typed.ty, Type::ImplTrait(_)));
        match function.sig.inputs.iter().find(is_opaque) {
            Some(input) => {
                Err(Error::new_spanned(input, "cuda-oxide refuses `impl Trait` here: name a type parameter"))
            }
            None => Ok(quote!()),
        }
    })
}

/// Sets the maximum threads in a block, and optionally the minimum blocks that a multiprocessor should hold.
#[proc_macro_attribute]
pub fn launch_bounds(options: TokenStream, item: TokenStream) -> TokenStream {
    launch::follow_kernel("launch_bounds", options.into(), item.into()).into()
}

/// Declares the launch configurations that a kernel supports. Python refuses any other.
#[proc_macro_attribute]
pub fn launch_contract(options: TokenStream, item: TokenStream) -> TokenStream {
    launch::follow_kernel("launch_contract", options.into(), item.into()).into()
}

/// Groups a kernel's blocks into clusters of this shape: `#[cluster_launch(2, 1, 1)]`. Needs sm_90.
#[proc_macro_attribute]
pub fn cluster_launch(options: TokenStream, item: TokenStream) -> TokenStream {
    launch::follow_kernel("cluster_launch", options.into(), item.into()).into()
}

/// Launches a kernel with all its blocks resident at once, so that it may call `grid::sync`.
#[proc_macro_attribute]
pub fn cooperative_launch(options: TokenStream, item: TokenStream) -> TokenStream {
    let options = proc_macro2::TokenStream::from(options);
    let error = (!options.is_empty())
        .then(|| Error::new_spanned(options, "write #[cooperative_launch], with no arguments").into_compile_error());
    let item = proc_macro2::TokenStream::from(item);
    quote!(#item #error).into()
}

/// Says that all the threads of a warp call a function together. Every function is already compiled that way.
#[proc_macro_attribute]
pub fn convergent(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// Says that a function neither reads nor writes memory. LLVM infers this, so the attribute changes nothing.
#[proc_macro_attribute]
pub fn pure(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// Says that a function does not write memory. LLVM infers this, so the attribute changes nothing.
#[proc_macro_attribute]
pub fn readonly(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// States what cuda-oxide is to prove about a kernel. Here nothing is proved, and the simulator checks each launch.
#[proc_macro_attribute]
pub fn verify(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse::<ItemFn>(item.clone()) else { return item };
    let error = verify::expand(options.into(), &mut function).err().map(Error::into_compile_error);
    quote!(#function #error).into()
}

/// In cuda-oxide this adds launchers for a Rust host. Here Python is the host, so the module stays as it is.
#[proc_macro_attribute]
pub fn cuda_module(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// Puts a `static` of type `ConstantMemory` in constant memory.
#[proc_macro_attribute]
pub fn constant(_: TokenStream, item: TokenStream) -> TokenStream {
    let item = syn::parse_macro_input!(item as ItemStatic);
    let symbol = format!("__rustkernel_const_{}", kernel::symbol(&item.ident.unraw().to_string()));
    quote!(#[unsafe(export_name = #symbol)] #item).into()
}

/// Prints from a kernel: `gpu_printf!("{} is {:.2f}\n", i, x)`.
#[proc_macro]
pub fn gpu_printf(input: TokenStream) -> TokenStream {
    syn::parse::Parser::parse(printf::expand, input).unwrap_or_else(Error::into_compile_error).into()
}

/// Inserts inline PTX, written with CUDA's `%0` operands and constraint letters.
#[proc_macro]
#[allow_internal_unstable(asm_experimental_arch)]
pub fn ptx_asm(input: TokenStream) -> TokenStream {
    syn::parse::Parser::parse(assembly::expand, input).unwrap_or_else(Error::into_compile_error).into()
}

/// Defines the device crates' one-instruction functions from a table.
#[doc(hidden)]
#[proc_macro]
pub fn instructions(input: TokenStream) -> TokenStream {
    syn::parse::Parser::parse(instructions::expand, input).unwrap_or_else(Error::into_compile_error).into()
}

/// Returns a function with its `#[unroll]` attributes expanded, followed by the items that `more` adds.
fn on_function(
    item: TokenStream,
    more: impl FnOnce(&mut ItemFn) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    // rustc explains broken syntax better than syn does.
    let Ok(mut function) = syn::parse::<ItemFn>(item.clone()) else { return item };
    unroll::Unroller.visit_block_mut(&mut function.block);
    // cuda-oxide exports these functions, so it never warns that they are unused.
    function.attrs.push(parse_quote!(#[allow(dead_code)]));
    let added = more(&mut function).unwrap_or_else(Error::into_compile_error);
    quote!(#function #added).into()
}
