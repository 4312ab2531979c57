//! Queries on the expressions in options.

use proc_macro2::Ident;
use syn::{Expr, ExprLit, Lit, Stmt};

/// Removes parentheses, and the invisible group that `macro_rules!` puts around a fragment.
pub(crate) fn ungroup_expr(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungroup_expr(&group.expr),
        Expr::Paren(paren) => ungroup_expr(&paren.expr),
        other => other,
    }
}

pub(crate) fn get_literal(expr: &Expr) -> Option<&Lit> {
    match ungroup_expr(expr) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

/// Whether `expr` is a closure, or a block that ends in one.
pub(crate) fn is_closure(expr: &Expr) -> bool {
    match ungroup_expr(expr) {
        Expr::Closure(_) => true,
        Expr::Block(block) => {
            matches!(block.block.stmts.last(), Some(Stmt::Expr(tail, None)) if is_closure(tail))
        }
        _ => false,
    }
}

/// Whether `expr` is an upper-case path, like a `static` or a `const`, or a field or element of one.
pub(crate) fn is_static_path(expr: &Expr) -> bool {
    match ungroup_expr(expr) {
        Expr::Path(path) => path.path.segments.last().is_some_and(|segment| {
            let name = segment.ident.to_string();
            name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
        }),
        Expr::Field(field) => is_static_path(&field.base),
        Expr::Index(index) => is_static_path(&index.expr),
        _ => false,
    }
}

/// Returns `a` for `a.b.c()`.
pub(crate) fn get_root_variable(expr: &Expr) -> Option<&Ident> {
    match ungroup_expr(expr) {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => get_root_variable(&field.base),
        Expr::Index(index) => get_root_variable(&index.expr),
        Expr::MethodCall(call) => get_root_variable(&call.receiver),
        Expr::Reference(reference) => get_root_variable(&reference.expr),
        Expr::Unary(unary) => get_root_variable(&unary.expr),
        _ => None,
    }
}
