//! Queries on the patterns of parameters.

use syn::{Pat, PatIdent};

/// Calls `visit` for each variable that `pattern` binds.
pub(crate) fn visit_bindings(pattern: &mut Pat, visit: &mut impl FnMut(&mut PatIdent)) {
    let subpatterns: Vec<&mut Pat> = match pattern {
        Pat::Ident(binding) => {
            visit(binding);
            binding.subpat.iter_mut().map(|(_, subpattern)| &mut **subpattern).collect()
        }
        // Every alternative binds the same names.
        Pat::Or(alternatives) => alternatives.cases.iter_mut().take(1).collect(),
        Pat::Paren(paren) => vec![&mut paren.pat],
        Pat::Reference(reference) => vec![&mut reference.pat],
        Pat::Slice(slice) => slice.elems.iter_mut().collect(),
        Pat::Struct(record) => record.fields.iter_mut().map(|field| &mut *field.pat).collect(),
        Pat::Tuple(tuple) => tuple.elems.iter_mut().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter_mut().collect(),
        _ => Vec::new(),
    };
    for subpattern in subpatterns {
        visit_bindings(subpattern, visit);
    }
}
