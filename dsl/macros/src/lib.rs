//! The macros of quantloom's kernel language. Import them through its prelude.

mod body;
mod item;
mod layout;

use proc_macro::TokenStream;
use syn::{DeriveInput, Item, ItemFn, ItemImpl, parse_macro_input};

/// Marks a function, `impl`, trait or struct as DSL code.
///
/// A function keeps its name in generated source. Its parameters are DSL values, or references to
/// values that are known when the kernel is built. `#[dsl(inline)]` expands it at each call
/// instead, so it may take and return anything, and sees which of its arguments are constants.
#[proc_macro_attribute]
pub fn dsl(options: TokenStream, input: TokenStream) -> TokenStream {
    item::expand(options.into(), parse_macro_input!(input as Item)).into()
}

/// Marks a kernel's entry point.
///
/// Parameters that are references stay parameters of the Rust function, which returns the kernel.
/// The others become the kernel's own, and a `mut` array is an output. One that is an `Option` under
/// `#[only_if(condition)]` is left out unless that holds when the kernel is built.
#[proc_macro_attribute]
pub fn kernel(_options: TokenStream, input: TokenStream) -> TokenStream {
    item::kernel(parse_macro_input!(input as ItemFn)).into()
}

/// Marks an `impl Format` as DSL code, and records which optional functions it defines.
#[proc_macro_attribute]
pub fn block_format(_options: TokenStream, input: TokenStream) -> TokenStream {
    item::block_format(parse_macro_input!(input as ItemImpl)).into()
}

/// Lays a struct's fields end to end, and checks their size against `#[layout(bytes = N)]`.
#[proc_macro_derive(Layout, attributes(layout))]
pub fn derive_layout(input: TokenStream) -> TokenStream {
    layout::derive(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(syn::Error::into_compile_error).into()
}
