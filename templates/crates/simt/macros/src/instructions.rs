//! `instructions!`: turns each row of a table into functions that each emit one PTX instruction.
//!
//! ```text
//! instructions! {
//!     //! An inner attribute or comment applies to every row.
//!     #![options(pure, nomem)]
//!
//!     /// Adds two numbers.
//!     #[each(ROUND = "rn rz", FTZ = "- ftz")]
//!     pub fn add_ROUND_FTZ_f32(a: f32, b: f32) -> f32 = "add.ROUND.FTZ.f32 $result, $a, $b";
//! }
//! ```
//!
//! `each` repeats the row for every combination of its choices, and replaces the placeholders in the name, the text
//! and the comment. The choice `-` is empty, and `system=sys` spells the name differently from the instruction.
//! `options` are those of `asm!`. `operands.rs` describes the parameters.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{AttrStyle, Attribute, Expr, ExprLit, Lit, LitStr, MetaNameValue, Signature, Token, Visibility};

mod modifiers;
mod operands;

/// A placeholder, with what replaces it in the function's name and in the instruction.
#[derive(Clone)]
struct Choice {
    placeholder: String,
    in_name: String,
    in_ptx: String,
}

pub fn expand(input: ParseStream) -> syn::Result<TokenStream> {
    let common = input.call(Attribute::parse_inner)?;
    let mut functions = TokenStream::new();
    while !input.is_empty() {
        let mut attributes = input.call(Attribute::parse_outer)?;
        attributes.extend(common.iter().cloned());
        let (visibility, signature): (Visibility, Signature) = (input.parse()?, input.parse()?);
        let (_, text, _): (Token![=], LitStr, Token![;]) = (input.parse()?, input.parse()?, input.parse()?);
        for choices in combinations(&attributes)? {
            functions.extend(function(&attributes, &visibility, signature.clone(), &text.value(), &choices)?);
        }
    }
    Ok(functions)
}

fn function(
    attributes: &[Attribute],
    visibility: &Visibility,
    mut signature: Signature,
    text: &str,
    choices: &[Choice],
) -> syn::Result<TokenStream> {
    let in_ptx = |text: &str| substitute(text, '.', choices, |choice| &choice.in_ptx);
    let name = substitute(&signature.ident.to_string(), '_', choices, |choice| &choice.in_name);
    signature.ident = format_ident!("{name}", span = signature.ident.span());
    let text = in_ptx(text);
    let opcode = text.split(' ').next().unwrap_or_default();

    let (mut own_doc, mut common_doc, mut options) = (String::new(), String::new(), quote!(nostack));
    for attribute in attributes {
        if attribute.path().is_ident("doc") {
            let doc = if matches!(attribute.style, AttrStyle::Outer) { &mut own_doc } else { &mut common_doc };
            *doc += &format!("{}\n", in_ptx(string(&attribute.meta.require_name_value()?.value)?.trim()));
        } else if attribute.path().is_ident("options") {
            options = attribute.meta.require_list()?.tokens.clone();
        }
    }
    let doc = format!("{own_doc}{}\nThe PTX instruction is `{opcode}`.\n{common_doc}", modifiers::describe(opcode));
    let doc = doc.trim_end();
    let body = operands::body(&mut signature, &text, &options)?;
    // clippy does not read a generated comment, and the signatures are cuda-oxide's.
    let lints = quote!(#[allow(clippy::missing_safety_doc, clippy::too_many_arguments)]);
    Ok(quote!(#[doc = #doc] #lints #[inline(always)] #visibility #signature { #body }))
}

/// Returns every combination of the choices in a row's `each` attributes.
fn combinations(attributes: &[Attribute]) -> syn::Result<Vec<Vec<Choice>>> {
    let mut combinations = vec![Vec::new()];
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("each")) {
        for pair in attribute.parse_args_with(Punctuated::<MetaNameValue, Token![,]>::parse_terminated)? {
            let (placeholder, words) = (pair.path.require_ident()?.to_string(), string(&pair.value)?);
            let choices = words.split_whitespace().map(|word| {
                let word = word.trim_start_matches('-');
                let (in_name, in_ptx) = word.split_once('=').unwrap_or((word, word));
                let in_name = in_name.to_lowercase().replace('.', "_");
                Choice { placeholder: placeholder.clone(), in_name, in_ptx: in_ptx.to_string() }
            });
            combinations = (combinations.iter())
                .flat_map(|earlier| choices.clone().map(|choice| [&earlier[..], &[choice]].concat()))
                .collect();
        }
    }
    Ok(combinations)
}

/// Replaces each placeholder. An empty choice also removes the separator before its placeholder.
fn substitute(text: &str, separator: char, choices: &[Choice], spelling: fn(&Choice) -> &String) -> String {
    choices.iter().fold(text.to_string(), |text, choice| match spelling(choice).as_str() {
        "" => text.replace(&format!("{separator}{}", choice.placeholder), ""),
        word => text.replace(&choice.placeholder, word),
    })
}

fn string(value: &Expr) -> syn::Result<String> {
    match value {
        Expr::Group(group) => string(&group.expr),
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text.value()),
        other => Err(syn::Error::new_spanned(other, "expected a string")),
    }
}
