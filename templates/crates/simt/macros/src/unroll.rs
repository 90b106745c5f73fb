//! Turns `#[unroll]` on a loop into a marker call at the start of the loop's body.

use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprForLoop, ExprLoop, ExprWhile, Meta, parse_quote};

pub struct Unroller;

impl VisitMut for Unroller {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        visit_mut::visit_expr_mut(self, expression);
        let (Expr::While(ExprWhile { attrs, body, .. })
        | Expr::Loop(ExprLoop { attrs, body, .. })
        | Expr::ForLoop(ExprForLoop { attrs, body, .. })) = expression
        else {
            return;
        };
        for attribute in attrs.extract_if(.., |attribute| attribute.path().is_ident("unroll")) {
            let factor = match attribute.meta {
                // Under `generic_const_exprs`, which cuda-oxide needs for a policy's factor, this can have no statements.
                Meta::List(syn::MetaList { tokens, .. }) => quote!(const { ::cuda_device::markers::factor(#tokens) }),
                _ => quote!(0),
            };
            body.stmts.insert(0, parse_quote!(::cuda_device::markers::unroll(#factor);));
        }
    }
}
