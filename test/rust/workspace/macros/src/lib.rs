use proc_macro::TokenStream;

/// The number of tokens in its input.
#[proc_macro]
pub fn count(input: TokenStream) -> TokenStream {
    input.into_iter().count().to_string().parse().unwrap()
}
