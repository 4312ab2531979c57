//! Random options and functions, well-formed and mutated, never make the attribute panic.

use std::panic::catch_unwind;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::syntax::tokens::contains_token;

const CASE_COUNT: u64 = 4_000;

// Each list is one string, with `~` between its items.
const VALID_OPTIONS: &str = r#"jitter = 0.1 ~ beta = 2 ~ swr = "30s" ~ stale_if_error = LONG ~ negative = "5s"
    ~ not_found = E::Missing ~ not_found = |e| e.0 ~ exists = a > 0 ~ refresh_ahead ~ refresh_ahead(idle = "1m")
    ~ skip(a) ~ skip(self) ~ key = (a, &b.c) ~ key = () ~ capacity = 5 ~ timeout = "2s" ~ max_wait = "1s"
    ~ origin = DB ~ share_errors ~ share_errors = false ~ share_errors = |e| e.copy() ~ map_error = E::from ~ tags = ["t", f(a)]
    ~ cache = self.c ~ cache = C ~ name = "n" ~ inline ~ inline = false ~ untracked ~ key = f(self).await?
    ~ cache_if = |v| v.0 ~ value_tags = { let p = 1; move |v| [v] } ~ crate = "a::b" ~ crate = ::x"#;
const NAMES: &str = "ttl ~ jitter ~ beta ~ swr ~ not_found ~ exists ~ refresh_ahead ~ skip ~ key ~ capacity
    ~ weight ~ timeout ~ soft_timeout ~ tags ~ cache ~ name ~ inline ~ crate ~ r#ttl ~ max_size ~ größe ~ _ ~ 7";
const VALUES: &str = r#" ~ = ~ () ~ (idle) ~ (r#a, self, a) ~ = "" ~ = "5M" ~ = "0s" ~ = "İs" ~ = "-1" ~ = "1e999"
    ~ = "18446744073709551615s 1000000000ns" ~ = "18446744073709551615.9999999999s" ~ = "99999999999999999999y"
    ~ = "(" ~ = 1e999 ~ = -0.0 ~ = -1 ~ = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF ~ = 1u8 ~ = b'a' ~ = c"a" ~ = true
    ~ = || ~ = |v| v ~ = [] ~ = (a,) ~ = <A as B>::C ~ = { } ~ = a.await? ~ = self"#;
const SIGNATURE_PREFIXES: &str = "async fn f ~ async fn f ~ pub(crate) async unsafe fn r#try ~ #[async_recursion(?Send)] async fn f
    ~ async fn f<'a, T: 'static, const N: usize> ~ async fn f<T> ~ fn f ~ struct f";
const RECEIVERS: &str = " ~ ~ &self, ~ &'a mut self, ~ mut self, ~ self: Arc<Self>,";
const PATTERNS: &str =
    "a ~ b ~ mut c ~ ref mut d ~ _ ~ _e ~ r#type ~ (g, ..) ~ S { h, i: [j, k @ ..] } ~ &l ~ __arg1
    ~ (A(m) | B(m)) ~ #[cfg(x)] #[allow(y)] n ~ m!()";
const TYPES: &str = "u8 ~ &str ~ &'a mut T ~ Option<&[u8]> ~ impl A + 'static ~ &dyn Fn(&u8) ~ [T; N] ~ (A, &B) ~ t!()";
const OUTPUTS: &str = " ~ -> u8 ~ -> Result<Option<T>, E<'a>> ~ -> Res<u8> where T: 'static ~ -> ! ~ -> &u8
    ~ -> impl Future<Output = u8> + '_ ~ -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> ~ -> BoxFuture<'a, u8> ~ -> Pin<>";
const BODIES: &str = r#"{} ~ { self.f(a).await } ~ { #![allow(x)] f::<u8>() } ~ { async move { 1 } } ~ { Box::pin() }
    ~ { Box::pin(async move { let (x, y) = { __arg1 }; }) } ~ { use a::{self}; "{self}" } ~ { a. } ~ ;"#;

struct InputGenerator(StdRng);

impl InputGenerator {
    fn choose_item(&mut self, list: &'static str) -> &'static str {
        list.split('~').collect::<Vec<_>>().choose(&mut self.0).unwrap()
    }

    fn generate_options(&mut self) -> String {
        let mut options = vec![r#"ttl = "60s""#.to_owned()];
        options.extend(
            (0..self.0.random_range(0..4)).map(|_| self.choose_item(VALID_OPTIONS).to_owned()),
        );
        if self.0.random_bool(0.4) {
            options.insert(0, [self.choose_item(NAMES), self.choose_item(VALUES)].concat());
        }
        options.join(",")
    }

    fn generate_function(&mut self) -> String {
        let count = *[0, 1, 2, 3, 14].choose(&mut self.0).unwrap();
        let parameters: String = (0..count)
            .map(|_| format!("{}: {},", self.choose_item(PATTERNS), self.choose_item(TYPES)))
            .collect();
        let [prefix, receiver, output, body] =
            [SIGNATURE_PREFIXES, RECEIVERS, OUTPUTS, BODIES].map(|list| self.choose_item(list));
        format!("{prefix}({receiver} {parameters}) {output} {body}")
    }

    /// Drops and repeats tokens, as incomplete code does, and wraps some as `macro_rules!` does.
    fn mutate_tokens(&mut self, tokens: TokenStream) -> TokenStream {
        let mutate_token = |token| match (self.0.random_range(0..60), token) {
            (0, _) => vec![],
            (1, token) => vec![TokenTree::clone(&token), token],
            (2, token) => vec![Group::new(Delimiter::None, token.into()).into()],
            (_, TokenTree::Group(group)) => {
                vec![Group::new(group.delimiter(), self.mutate_tokens(group.stream())).into()]
            }
            (_, token) => vec![token],
        };
        tokens.into_iter().flat_map(mutate_token).collect()
    }
}

#[test]
fn random_input_expands_or_is_emitted_unchanged_with_one_error() {
    let mut expanded_count = 0;
    for seed in 0..CASE_COUNT {
        let mut generator = InputGenerator(StdRng::seed_from_u64(seed));
        let mut input = [generator.generate_options(), generator.generate_function()]
            .map(|source| source.parse::<TokenStream>().unwrap());
        if seed % 3 == 0 {
            input = input.map(|tokens| generator.mutate_tokens(tokens));
        }
        let [options, item] = input;
        let case = format!("seed {seed}: #[stampede_cached({options})] {item}");
        let Ok(output) = catch_unwind(|| crate::expand_attribute(options.clone(), item.clone()))
        else {
            panic!("{case}");
        };
        if contains_token(&output, "compile_error") {
            assert!(output.to_string().starts_with(&item.to_string()), "{case}");
            assert_eq!(output.to_string().matches("compile_error").count(), 1, "{case}");
        } else if syn::parse2::<syn::ItemFn>(item).is_ok() {
            assert!(syn::parse2::<syn::ItemFn>(output).is_ok(), "{case}");
            expanded_count += 1;
        }
    }
    assert!(expanded_count > CASE_COUNT / 20, "only {expanded_count} cases were expanded");
}
