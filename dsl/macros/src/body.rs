//! Rewrites a function's body into calls on the builder.
//!
//! Each call carries the span of the syntax that it replaces. That points type errors, and through
//! `#[track_caller]` the interpreter's traps, at the user's line.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{BinOp, Block, Error, Expr, ExprBinary, ExprForLoop, ExprIf, ExprLit, Ident, Local, Pat, RangeLimits};
use syn::{Result, Stmt, Type, UnOp, parse_quote_spanned};

/// Whether `ty` is one of the DSL's scalar types.
pub fn is_scalar(ty: &Type) -> bool {
    matches!(ty, Type::Path(ty) if ["bool", "u32", "i32", "f32", "usize"].iter().any(|name| ty.path.is_ident(name)))
}

/// The Rust type that holds a DSL value spelt `ty`.
pub fn value_type(ty: &Type) -> Type {
    if is_scalar(ty) { parse_quote_spanned!(ty.span()=> __quantloom::Val<#ty>) } else { ty.clone() }
}

pub fn rewrite(block: &Block) -> Result<TokenStream> {
    Scope::default().block(block)
}

fn unsupported<T>(syntax: impl Spanned, message: &str) -> Result<T> {
    Err(Error::new(syntax.span(), message))
}

/// The names bound so far, and whether each is a `let mut`.
#[derive(Clone, Default)]
struct Scope(Vec<(Ident, bool)>);

/// Visiting a pattern binds its names.
impl VisitMut for Scope {
    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.0.push((pattern.ident.clone(), pattern.mutability.is_some()));
    }
}

/// The names that a pattern binds with `mut`.
#[derive(Default)]
struct Variables(Vec<Ident>);

/// Visiting a pattern takes its `mut`s off, since it is the kernel that assigns those names and not Rust.
impl VisitMut for Variables {
    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.0.extend(pattern.mutability.take().map(|_| pattern.ident.clone()));
    }
}

/// Whether an expression only reads and calculates, so that it can be evaluated twice.
fn is_arithmetic(expression: &Expr) -> bool {
    match expression {
        Expr::Path(_) | Expr::Lit(_) => true,
        Expr::Field(field) => is_arithmetic(&field.base),
        Expr::Paren(inner) => is_arithmetic(&inner.expr),
        Expr::Index(index) => is_arithmetic(&index.expr) && is_arithmetic(&index.index),
        Expr::Binary(binary) => is_arithmetic(&binary.left) && is_arithmetic(&binary.right),
        _ => false,
    }
}

fn declare(name: &Ident, first: impl ToTokens) -> TokenStream {
    quote_spanned!(name.span()=> let #name = __quantloom::Variable::new(stringify!(#name), #first);)
}

impl Scope {
    fn binding(&self, pattern: &Pat) -> Self {
        let mut scope = self.clone();
        scope.visit_pat_mut(&mut pattern.clone());
        scope
    }

    fn is_variable(&self, expression: &Expr) -> bool {
        let Expr::Path(path) = expression else { return false };
        self.0.iter().rev().find(|(name, _)| path.path.is_ident(name)).is_some_and(|&(_, mutable)| mutable)
    }

    fn block(&self, block: &Block) -> Result<TokenStream> {
        let mut scope = self.clone();
        let mut statements = TokenStream::new();
        for (position, statement) in block.stmts.iter().enumerate() {
            statements.extend(match statement {
                Stmt::Local(local) => {
                    let rewritten = scope.local(local)?;
                    scope = scope.binding(&local.pat);
                    rewritten
                }
                Stmt::Expr(expression, None) if position + 1 == block.stmts.len() => scope.expression(expression)?,
                Stmt::Expr(expression, _) => {
                    let expression = scope.expression(expression)?;
                    quote!(#expression;)
                }
                Stmt::Item(item) => item.to_token_stream(),
                Stmt::Macro(call) => return unsupported(call, "macros are not part of the DSL"),
            });
        }
        Ok(quote!({ #statements }))
    }

    fn local(&self, local: &Local) -> Result<TokenStream> {
        let Some(init) = local.init.as_ref().filter(|init| init.diverge.is_none()) else {
            return unsupported(local, "a `let` needs a value, and has no `else`");
        };
        let value = self.expression(&init.expr)?;
        let (pattern, value) = match &local.pat {
            Pat::Type(typed) => {
                let ty = value_type(&typed.ty);
                (&*typed.pat, quote_spanned!(ty.span()=> __quantloom::lift::<#ty>(#value)))
            }
            pattern => (pattern, value),
        };
        let name = match pattern {
            Pat::Ident(binding) if !matches!(*init.expr, Expr::Reference(_)) => binding,
            _ => {
                let mut pattern = pattern.clone();
                let mut variables = Variables::default();
                variables.visit_pat_mut(&mut pattern);
                let declarations = variables.0.iter().map(|name| declare(name, name));
                return Ok(quote!(let #pattern = #value; #(#declarations)*));
            }
        };
        let (mutable, name) = (name.mutability.is_some(), &name.ident);
        Ok(if mutable {
            declare(name, value)
        } else {
            quote_spanned!(name.span()=> let #name = __quantloom::named(stringify!(#name), __quantloom::lift(#value));)
        })
    }

    fn list<'a>(&self, expressions: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<TokenStream>> {
        expressions.into_iter().map(|expression| self.expression(expression)).collect()
    }

    fn expression(&self, expression: &Expr) -> Result<TokenStream> {
        let span = expression.span();
        Ok(match expression {
            _ if self.is_variable(expression) => quote_spanned!(span=> #expression.get()),
            Expr::Lit(_) | Expr::Path(_) => expression.to_token_stream(),
            Expr::Paren(inner) => self.expression(&inner.expr)?,
            Expr::Group(inner) => self.expression(&inner.expr)?,
            Expr::Block(inner) => self.block(&inner.block)?,
            Expr::Unary(unary) => match (unary.op, self.expression(&unary.expr)?) {
                (UnOp::Neg(_), _) if matches!(*unary.expr, Expr::Lit(ExprLit { .. })) => unary.to_token_stream(),
                (UnOp::Neg(_), operand) => quote_spanned!(span=> __quantloom::negate(#operand)),
                (UnOp::Not(_), operand) => quote_spanned!(span=> __quantloom::not(#operand)),
                _ => return unsupported(unary, "the DSL has no pointers to follow: index `Bytes` or an `Array`"),
            },
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Assign(assign) => self.assign(&assign.left, &self.expression(&assign.right)?)?,
            Expr::Cast(cast) => {
                let (value, ty) = (self.expression(&cast.expr)?, &cast.ty);
                match **ty {
                    Type::Ptr(_) | Type::Reference(_) => {
                        return unsupported(
                            ty,
                            "block memory is bytes, so it has no typed pointer: use `.u16(offset)` or `.u32(offset)`",
                        );
                    }
                    _ if !is_scalar(ty) => return unsupported(ty, "the DSL casts to u32, i32, f32 and usize"),
                    _ => quote_spanned!(span=> __quantloom::cast::<_, #ty>(#value)),
                }
            }
            Expr::Index(index) => {
                let (base, position) = (self.expression(&index.expr)?, self.expression(&index.index)?);
                quote_spanned!(span=> #base.load(#position))
            }
            Expr::Field(field) => {
                let (base, member) = (self.expression(&field.base)?, &field.member);
                quote!(#base.#member)
            }
            Expr::Reference(reference) if reference.mutability.is_none() => {
                let inner = self.expression(&reference.expr)?;
                quote!(&#inner)
            }
            Expr::Call(call) => {
                let (function, arguments) = (&call.func, self.list(&call.args)?);
                quote_spanned!(span=> #function(#(#arguments),*))
            }
            Expr::MethodCall(call) => {
                let (receiver, arguments) = (self.expression(&call.receiver)?, self.list(&call.args)?);
                let (method, generics) = (&call.method, &call.turbofish);
                // Without the parentheses, a literal's minus sign would apply to the call's result.
                quote_spanned!(span=> (#receiver).#method #generics(#(#arguments),*))
            }
            Expr::Tuple(tuple) => {
                let elements = self.list(&tuple.elems)?;
                quote!((#(#elements,)*))
            }
            Expr::Struct(literal) => {
                let (path, names) = (&literal.path, literal.fields.iter().map(|field| &field.member));
                let values = self.list(literal.fields.iter().map(|field| &field.expr))?;
                let rest = literal.rest.as_ref().map(|rest| quote!(..#rest));
                quote_spanned!(span=> #path { #(#names: __quantloom::lift(#values),)* #rest })
            }
            Expr::If(branch) => self.branch(branch)?,
            Expr::ForLoop(repeat) => self.repeat(repeat)?,
            // A `match` chooses among values that are known when the kernel is built.
            Expr::Match(choice) => {
                let (subject, mut arms) = (&choice.expr, TokenStream::new());
                for arm in &choice.arms {
                    if let Some((keyword, _)) = &arm.guard {
                        return unsupported(keyword, "a `match` arm has no guard in the DSL");
                    }
                    let (pattern, body) = (&arm.pat, self.binding(&arm.pat).expression(&arm.body)?);
                    arms.extend(quote!(#pattern => #body,));
                }
                quote_spanned!(span=> match #subject { #arms })
            }
            Expr::While(_) | Expr::Loop(_) => {
                return unsupported(expression, "the DSL's only loop is `for` over a range");
            }
            Expr::Break(_) | Expr::Continue(_) | Expr::Return(_) => {
                return unsupported(expression, "the DSL has no early exit: put the rest under an `if`");
            }
            Expr::Unsafe(block) => return unsupported(block.unsafe_token, "the DSL has no `unsafe`"),
            _ => return unsupported(expression, "this syntax is not part of the DSL"),
        })
    }

    fn binary(&self, binary: &ExprBinary) -> Result<TokenStream> {
        let span = binary.op.span();
        let (left, right) = (self.expression(&binary.left)?, self.expression(&binary.right)?);
        let symbol = binary.op.to_token_stream().to_string();
        let (name, assigns) = match (binary.op, symbol.as_str()) {
            (BinOp::And(_), _) => return Ok(quote_spanned!(span=> __quantloom::and(#left, || #right))),
            (BinOp::Or(_), _) => return Ok(quote_spanned!(span=> __quantloom::or(#left, || #right))),
            (_, symbol) => match operator_function(symbol) {
                Some(name) => (Some(name), false),
                None => (symbol.strip_suffix('=').and_then(operator_function), true),
            },
        };
        let Some(name) = name.map(|name| Ident::new(name, span)) else {
            return unsupported(binary.op, "this operator is not part of the DSL");
        };
        let apply = |left| quote_spanned!(span=> __quantloom::#name(#left, #right));
        match &*binary.left {
            _ if !assigns => Ok(apply(left)),
            // As in Rust, an effect of finding the place happens once.
            Expr::Index(index) if !is_arithmetic(&binary.left) => {
                let (base, position) = (self.expression(&index.expr)?, self.expression(&index.index)?);
                let [array, place] = ["array", "place"].map(|name| Ident::new(name, Span::mixed_site()));
                let value = apply(quote_spanned!(index.span()=> #array.load(#place)));
                Ok(quote_spanned!(index.span()=> {
                    let (#array, #place) = (#base, #position);
                    #array.store(#place, #value)
                }))
            }
            place => self.assign(place, &apply(left)),
        }
    }

    fn assign(&self, place: &Expr, value: &TokenStream) -> Result<TokenStream> {
        match place {
            Expr::Index(index) => {
                let (base, position) = (self.expression(&index.expr)?, self.expression(&index.index)?);
                Ok(quote_spanned!(place.span()=> #base.store(#position, #value)))
            }
            _ if self.is_variable(place) => Ok(quote_spanned!(place.span()=> #place.set(#value))),
            _ => unsupported(place, "only a `let mut` variable or an array's element can be assigned"),
        }
    }

    fn branch(&self, branch: &ExprIf) -> Result<TokenStream> {
        let otherwise = match &branch.else_branch {
            Some((_, otherwise)) => self.expression(otherwise)?,
            None => quote!({}),
        };
        // An `if let` tests a value that is known when the kernel is built.
        if let Expr::Let(test) = &*branch.cond {
            let then = self.binding(&test.pat).block(&branch.then_branch)?;
            return Ok(quote!(if #test #then else { #otherwise }));
        }
        let (condition, then) = (self.expression(&branch.cond)?, self.block(&branch.then_branch)?);
        // Where the arms are bare literals, this lets the context choose their type.
        let is_literal = matches!(branch.then_branch.stmts.last(), Some(Stmt::Expr(Expr::Lit(_), None)));
        let ty = if is_literal { quote!(__quantloom::Val<_>) } else { quote!(_) };
        Ok(quote_spanned!(branch.if_token.span=> __quantloom::branch::<#ty, _, _>(#condition, || #then, || #otherwise)))
    }

    fn repeat(&self, repeat: &ExprForLoop) -> Result<TokenStream> {
        let (range, step) = match &*repeat.expr {
            Expr::MethodCall(call) if call.method == "step_by" && call.args.len() == 1 => match &*call.receiver {
                Expr::Paren(range) => (&*range.expr, self.expression(&call.args[0])?),
                other => (other, quote!(1)),
            },
            range => (range, quote!(1)),
        };
        let Expr::Range(syn::ExprRange {
            start: Some(start), end: Some(end), limits: RangeLimits::HalfOpen(_), ..
        }) = range
        else {
            return unsupported(&repeat.expr, "a loop runs over `a..b` or `(a..b).step_by(n)`");
        };
        let counter = match &*repeat.pat {
            Pat::Ident(counter) => counter.ident.clone(),
            Pat::Wild(_) => Ident::new("_i", Span::mixed_site()),
            other => return unsupported(other, "a loop's counter is a plain name"),
        };
        let unroll = repeat.attrs.iter().any(|attribute| attribute.path().is_ident("unroll"));
        // Between bare literals nothing else would say that the counter is unsigned.
        let literals = matches!((&**start, &**end), (Expr::Lit(_), Expr::Lit(_)));
        let ty = if literals { quote!(u32) } else { quote!(_) };
        let (start, end) = (self.expression(start)?, self.expression(end)?);
        let body = self.binding(&repeat.pat).block(&repeat.body)?;
        Ok(quote_spanned! {repeat.for_token.span=>
            __quantloom::repeat::<#ty>(stringify!(#counter), (#start, #end, #step), #unroll, |#counter| #body)
        })
    }
}

fn operator_function(symbol: &str) -> Option<&'static str> {
    Some(match symbol {
        "+" => "add",
        "-" => "subtract",
        "*" => "multiply",
        "/" => "divide",
        "%" => "remainder",
        "&" => "bit_and",
        "|" => "bit_or",
        "^" => "bit_xor",
        "<<" => "shift_left",
        ">>" => "shift_right",
        "==" => "equal",
        "!=" => "not_equal",
        "<" => "less",
        "<=" => "less_or_equal",
        ">" => "greater",
        ">=" => "greater_or_equal",
        _ => return None,
    })
}
