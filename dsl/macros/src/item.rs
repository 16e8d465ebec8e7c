//! Signatures: functions, kernels, traits, impls and structs.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, FnArg, Ident, ImplItem, Item, ItemFn, ItemImpl, ItemStruct, Pat, PatType, Result};
use syn::{ReturnType, Signature, TraitItem, Type, parse_quote, parse_quote_spanned};

use crate::body::{self, is_scalar, value_type};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Outlined,
    Inline,
}

pub fn expand(options: TokenStream, item: Item) -> TokenStream {
    let mode = match options.to_string().as_str() {
        "" => Mode::Outlined,
        "inline" => Mode::Inline,
        _ => return Error::new(options.span(), "the only option is `inline`").into_compile_error(),
    };
    match item {
        Item::Fn(mut item) => {
            function(mode, &mut item.sig, Some(&mut item.block));
            allow_many_arguments(item)
        }
        Item::Impl(item) => allow_many_arguments(implementation(mode, item)),
        Item::Trait(mut item) => {
            for member in &mut item.items {
                if let TraitItem::Fn(member) = member {
                    function(mode, &mut member.sig, member.default.as_mut());
                }
            }
            item.into_token_stream()
        }
        Item::Struct(item) => structure(item),
        other => Error::new(other.span(), "#[dsl] goes on a function, impl, trait or struct").into_compile_error(),
    }
}

fn allow_many_arguments(item: impl ToTokens) -> TokenStream {
    quote!(#[allow(clippy::too_many_arguments, reason = "a kernel's functions have no other state")] #item)
}

fn implementation(mode: Mode, mut item: ItemImpl) -> TokenStream {
    for member in &mut item.items {
        if let ImplItem::Fn(member) = member {
            function(mode, &mut member.sig, Some(&mut member.block));
        }
    }
    item.into_token_stream()
}

pub fn block_format(mut item: ItemImpl) -> TokenStream {
    let defined = item.items.iter().filter_map(|member| match member {
        ImplItem::Fn(member) => Some(member.sig.ident.to_string()),
        _ => None,
    });
    let list = parse_quote!(const DEFINED: &'static [&'static str] = &[#(#defined),*];);
    item.items.push(list);
    implementation(Mode::Outlined, item)
}

fn structure(mut item: ItemStruct) -> TokenStream {
    for field in &mut item.fields {
        field.ty = value_type(&field.ty);
    }
    let name = &item.ident;
    let fields = item.fields.iter().map(|field| &field.ident);
    quote! {
        #[derive(Clone, Copy)]
        #item

        impl __quantloom::Argument for #name {
            fn map(
                self,
                _: &'static str,
                replace: &mut __quantloom::Replace,
            ) -> Self {
                Self { #(#fields: __quantloom::Argument::map(self.#fields, stringify!(#fields), replace)),* }
            }
        }
    }
}

fn parameter_name(parameter: &PatType) -> Result<&syn::PatIdent> {
    match &*parameter.pat {
        Pat::Ident(name) => Ok(name),
        other => Err(Error::new(other.span(), "a DSL parameter is a plain name")),
    }
}

/// Rewrites a function in place. A mistake becomes its body, so that its callers still type-check.
fn function(mode: Mode, signature: &mut Signature, block: Option<&mut Block>) {
    let original = signature.clone();
    for input in &mut signature.inputs {
        if let FnArg::Typed(PatType { ty, .. }) = input
            && is_scalar(ty)
        {
            **ty = parse_quote_spanned!(ty.span()=> impl __quantloom::Lift<__quantloom::Val<#ty>>);
        }
    }
    if let ReturnType::Type(_, ty) = &mut signature.output {
        **ty = value_type(ty);
    }
    if let Some(block) = block {
        let body = function_body(mode, &original, block).unwrap_or_else(Error::into_compile_error);
        *block = parse_quote!({ #body });
    }
}

fn function_body(mode: Mode, signature: &Signature, block: &Block) -> Result<TokenStream> {
    let mut names: Vec<&Ident> = Vec::new();
    let mut lifts = TokenStream::new();
    for input in &signature.inputs {
        let FnArg::Typed(parameter) = input else { continue };
        let name = parameter_name(parameter)?;
        if name.mutability.is_some() {
            return Err(Error::new(name.span(), "a parameter cannot be `mut`: copy it with `let mut`"));
        }
        let (name, ty) = (&name.ident, &parameter.ty);
        if is_scalar(ty) {
            lifts.extend(quote!(let #name: __quantloom::Val<#ty> = __quantloom::lift(#name);));
        }
        names.push(name);
    }
    let mut body = body::rewrite(block)?;
    if let ReturnType::Type(_, ty) = &signature.output
        && is_scalar(ty)
    {
        body = quote_spanned!(ty.span()=> __quantloom::lift::<__quantloom::Val<#ty>>(#body));
    }
    if mode == Mode::Inline {
        return Ok(quote!(#lifts #body));
    }
    let name = &signature.ident;
    Ok(quote_spanned! {name.span()=>
        #lifts
        let mut __arguments = Vec::new();
        #(let #names = __quantloom::Call::note(&mut __arguments, #names);)*
        let mut __call = __quantloom::Call::enter(stringify!(#name), __arguments);
        #(let #names = __call.parameter(stringify!(#names), #names);)*
        __call.leave(#body)
    })
}

pub fn kernel(mut item: ItemFn) -> TokenStream {
    let (known, own): (Vec<_>, Vec<_>) = std::mem::take(&mut item.sig.inputs)
        .into_iter()
        .partition(|input| matches!(input, FnArg::Typed(PatType { ty, .. }) if matches!(**ty, Type::Reference(_))));
    item.sig.inputs.extend(known);
    let body = kernel_body(&item, &own).unwrap_or_else(Error::into_compile_error);
    item.sig.output = parse_quote!(-> ::core::result::Result<__quantloom::Kernel, __quantloom::Error>);
    item.block = parse_quote!({ #body });
    item.into_token_stream()
}

fn kernel_body(item: &ItemFn, parameters: &[FnArg]) -> Result<TokenStream> {
    if let ReturnType::Type(_, ty) = &item.sig.output {
        return Err(Error::new(ty.span(), "a kernel returns nothing: write to a `mut` array"));
    }
    let mut declarations = TokenStream::new();
    for input in parameters {
        let FnArg::Typed(parameter) = input else {
            return Err(Error::new(input.span(), "a kernel is a free function"));
        };
        let pattern = parameter_name(parameter)?;
        let (name, ty) = (&pattern.ident, value_type(&parameter.ty));
        let declare = if pattern.mutability.is_some() { quote!(output) } else { quote!(Parameter::declare) };
        let mut value = quote_spanned!(ty.span()=> __quantloom::#declare(stringify!(#name)));
        if let Some(attribute) = parameter.attrs.iter().find(|attribute| attribute.path().is_ident("only_if")) {
            let condition: syn::Expr = attribute.parse_args()?;
            value = quote!((#condition).then(|| #value));
        }
        declarations.extend(quote_spanned!(ty.span()=> let #name: #ty = #value;));
    }
    let (name, body) = (&item.sig.ident, body::rewrite(&item.block)?);
    Ok(quote_spanned!(name.span()=> __quantloom::kernel(stringify!(#name), || { #declarations #body })))
}
