//! `#[derive(Layout)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DataStruct, DeriveInput, Error, Expr, Fields, Result};

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) = &input.data else {
        return Err(Error::new(input.ident.span(), "a layout is a struct with named fields"));
    };
    let bytes = stated_size(input)?;
    let (name, visibility) = (&input.ident, &input.vis);
    let view = format_ident!("{name}Fields");
    let (generics, (declared, arguments, bounds)) = (&input.generics, input.generics.split_for_impl());

    let mut offset = quote!(0);
    let (mut declarations, mut reads, mut names) = (Vec::new(), Vec::new(), Vec::new());
    let block = quote_spanned!(input.ident.span()=> block);
    for field in &fields.named {
        let (ident, ty) = (&field.ident, &field.ty);
        let as_field = quote_spanned!(ty.span()=> <#ty as __quantloom::Field>);
        declarations.push(quote!(#ident: #as_field::View));
        reads.push(quote_spanned!(ident.span()=> #ident: #as_field::view(stringify!(#ident), #block, #offset)));
        names.push(ident);
        offset = quote!(#offset + #as_field::BYTES);
    }
    // The array lengths put both sizes in the compiler's message. A generic size is known only where it is used.
    let (size, size_check) = if generics.params.is_empty() {
        (quote!(#bytes), quote_spanned!(bytes.span()=> const _: [(); #bytes] = [(); (#offset) as usize];))
    } else {
        let check =
            quote_spanned!(bytes.span()=> assert!(#bytes == (#offset) as usize, "the fields have another size"));
        (quote!({ #check; #offset }), quote!())
    };

    Ok(quote! {
        #[doc(hidden)]
        #[allow(dead_code, reason = "a block may hold fields that decoding ignores")]
        #visibility struct #view #generics #bounds { #(#declarations),* }

        // Derived, these would ask the same of the parameters.
        impl #declared Copy for #view #arguments #bounds {}
        impl #declared Clone for #view #arguments #bounds {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl #declared Layout for #name #arguments #bounds {
            const BYTES: u32 = #size;
            type Fields = #view #arguments;

            fn fields(#block: Bytes) -> Self::Fields {
                // The struct only describes bytes, so nothing else reads its fields.
                let _ = |layout: &Self| { #(let _ = &layout.#names;)* };
                #view { #(#reads),* }
            }
        }

        #size_check
    })
}

fn stated_size(input: &DeriveInput) -> Result<Expr> {
    let mut bytes = None;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("layout")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("bytes") {
                return Err(option.error("expected `bytes = N`"));
            }
            bytes = Some(option.value()?.parse()?);
            Ok(())
        })?;
    }
    bytes.ok_or_else(|| Error::new(input.ident.span(), "state the block's size with #[layout(bytes = N)]"))
}
