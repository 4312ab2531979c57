//! Identifies the instantiations of a generic function, and groups those that may share a named cache.
//!
//! With a named cache, the function's own generic parameters occur only in skipped arguments, so they
//! do not affect the result. The parameters of its `impl` or trait do, and the expansion cannot name
//! them. So two instantiations are grouped only if one of these proves that those parameters are equal:
//!
//! - The `impl` has no parameters, or the function is not in an `impl` or trait.
//! - The instantiations have the same `Self`, and the trait, if any, has no generic arguments.
//!
//! Distinct types can have the same `type_name`. Names therefore only show which case applies, and
//! types are always compared by `TypeId`.

use std::any::{TypeId, type_name};

use super::function::CachedFunction;
use crate::support::once_list::OnceList;

/// Returns an id for one instantiation of the function that contains the closure.
#[inline]
pub fn get_instantiation_id<Closure>(_: Closure) -> TypeId {
    typeid::of::<Closure>()
}

/// The instantiations of one function that have been called.
pub struct InstantiationGroups {
    function: &'static CachedFunction,
    members: OnceList<GroupMember>,
}

struct GroupMember {
    id: TypeId,
    /// Equal for two members only if their `impl` or trait has the same generic arguments.
    scope_id: TypeId,
    /// The `id` of the first member with this `scope_id`.
    group_id: TypeId,
}

/// The `SelfType` of a function in which the macro cannot tell that `Self` exists.
pub enum UnknownSelf {}

impl InstantiationGroups {
    /// Creates an empty list.
    pub const fn new(function: &'static CachedFunction) -> Self {
        InstantiationGroups { function, members: OnceList::new() }
    }

    /// Returns one id for all the instantiations in a group. The closure must be written in the function.
    #[inline]
    pub fn get_group_id<SelfType: ?Sized, Closure>(&self, _: Closure) -> TypeId {
        let id = typeid::of::<Closure>();
        let create_member = || {
            let self_type = (typeid::of::<SelfType>(), type_name::<SelfType>());
            self.create_member(id, type_name::<Closure>(), self_type)
        };
        self.members.find_or_push(|member| member.id == id, create_member).group_id
    }

    #[cold]
    fn create_member(
        &self,
        id: TypeId,
        closure_name: &str,
        (self_id, self_name): (TypeId, &str),
    ) -> GroupMember {
        let closure_name = closure_name.replace("::{{closure}}", "");
        let instantiated_path = strip_function_generics(&closure_name);
        // The declared path has a placeholder for each parameter, and so differs if there is one.
        let scope_id = if instantiated_path == strip_function_generics(&self.function.get_path()) {
            TypeId::of::<UnknownSelf>()
        } else if self_id != TypeId::of::<UnknownSelf>()
            && !has_generic_arguments(&instantiated_path.replacen(self_name, "", 1))
        {
            self_id
        } else {
            id
        };
        let first_member = self.members.iter().find(|member| member.scope_id == scope_id);
        GroupMember { id, scope_id, group_id: first_member.map_or(id, |member| member.id) }
    }
}

/// Returns `Repo<User>::get` for `Repo<User>::get<&Pool>`.
fn strip_function_generics(path: &str) -> &str {
    let mut depth = 0;
    for (index, character) in path.char_indices().rev() {
        match character {
            '>' if !path[..index].ends_with('-') => depth += 1,
            '<' if depth == 1 => return &path[..index],
            '<' => depth -= 1,
            _ if depth == 0 => break,
            _ => {}
        }
    }
    path
}

/// Whether `path` has a `<` other than the one that opens `<Type as Trait>` or `module::<impl ..>`.
fn has_generic_arguments(path: &str) -> bool {
    path.strip_prefix('<').unwrap_or(path).replacen("::<impl ", "", 1).contains('<')
}

#[cfg(test)]
mod tests {
    use super::strip_function_generics;

    #[test]
    fn strip_function_generics_keeps_impl_and_trait_arguments() {
        assert_eq!(strip_function_generics("a::R<u8>::get<&b::P<fn() -> u8>>"), "a::R<u8>::get");
        assert_eq!(strip_function_generics("<a::U as a::T<u8>>::get"), "<a::U as a::T<u8>>::get");
    }
}
