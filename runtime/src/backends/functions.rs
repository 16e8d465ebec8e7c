//! Calling a vendor's library, which is loaded at run time.

/// Declares a table of C functions, and a `load` that fills it from a `&'static Library`. `$missing` makes the error for
/// a function that the library lacks.
macro_rules! functions {
    (struct $table:ident in $library:expr, $missing:expr; $(fn $name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "the names are the library's")]
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            pub fn load() -> $crate::Result<Self> {
                let library: &'static libloading::Library = $library?;
                let lacks = |name| $missing(format!("its library has no {name}"));
                // SAFETY: the signatures are those of the vendor's headers, and the library stays loaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name)).map_err(|_| lacks(stringify!($name)))?,)* }) }
            }
        }
    };
}
pub(super) use functions;
