//! Connects a function's parameters and result to the operands of its instruction.
//!
//! | In the instruction | Meaning |
//! |---|---|
//! | `$result` | The function's result. A `bool` is a predicate. |
//! | `$a` | The parameter or the const generic `a`. An array is a vector in braces, and a `&mut` is also written. |
//! | `$coord` | The parameters `coord0`, `coord1` and so on, separated by commas. |
//!
//! A pointer with `#[shared]`, `#[cluster]` or `#[global]` becomes an address in that state space.
//! `#[immediate(0..=7)]` marks a number that PTX takes only as a literal. The function then has a branch for each
//! value, and LLVM keeps the one that the call selects. A step may follow the range.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::parse::ParseStream;
use syn::{Error, Expr, ExprLit, FnArg, Ident, Lit, LitInt, Pat, ReturnType, Signature, Token, Type, parse_quote};

/// The operands of an `asm!`, and the text that stands for each name.
#[derive(Default)]
struct Operands {
    list: Vec<TokenStream>,
    texts: Vec<(String, String)>,
}

/// Returns the function's body, and removes our attributes from its parameters.
pub fn body(signature: &mut Signature, text: &str, options: &TokenStream) -> syn::Result<TokenStream> {
    let (mut operands, mut immediate) = (Operands::default(), None);
    let result = Ident::new("result", Span::mixed_site());
    let (mut text, mut before, mut after) = (format!("{text};").replace('{', "{{").replace('}', "}}"), None, None);
    if let ReturnType::Type(_, ty) = &signature.output {
        let mut ty = (**ty).clone();
        after = Some(quote!(#result));
        if quote!(#ty).to_string() == "bool" {
            let test = text.replace("$result", "%holds");
            text = format!("{{{{ .reg .pred %holds; {test} selp.u32 $result, 1, 0, %holds; }}}}");
            (ty, after) = (parse_quote!(u32), Some(quote!(#result != 0)));
        }
        before = Some(match ty {
            Type::Array(_) => quote!(let mut #result: #ty = Default::default();),
            _ => quote!(let #result: #ty;),
        });
        operands.add(&result, "out", quote!(#result), &ty)?;
    }
    for constant in signature.generics.const_params() {
        let name = &constant.ident;
        operands.texts.push((name.to_string(), format!("{{{}}}", operands.list.len())));
        operands.list.push(quote!(const #name));
    }
    for input in &mut signature.inputs {
        let FnArg::Typed(input) = input else { continue };
        let Pat::Ident(pattern) = &*input.pat else { continue };
        let name = &pattern.ident;
        match (input.attrs.pop(), &*input.ty) {
            _ if name.to_string().starts_with('_') => {}
            (Some(attribute), _) if attribute.path().is_ident("immediate") => {
                immediate = Some((name.clone(), attribute.parse_args_with(values)?));
            }
            (Some(attribute), _) => {
                let space = attribute.path();
                let ty = if space.is_ident("global") { parse_quote!(u64) } else { parse_quote!(u32) };
                operands.add(name, "in", quote!(crate::addresses::#space(#name as *const u8)), &ty)?;
            }
            (None, Type::Reference(target)) => operands.add(name, "inout", quote!(#name), &target.elem)?,
            (None, ty) => operands.add(name, "in", quote!(#name), ty)?,
        }
    }
    let assembly = |text: &str| {
        let (template, list) = (operands.fill(text), &operands.list);
        quote!(unsafe { ::core::arch::asm!(#template, #(#list,)* options(#options)) })
    };
    let Some((name, values)) = immediate else {
        let assembly = assembly(&text);
        return Ok(quote!(#before #assembly; #after));
    };
    let arms = values.iter().map(|value| {
        let assembly = assembly(&text.replace(&format!("${name}"), value.base10_digits()));
        quote!(#value => #assembly)
    });
    let (first, last) = (&values[0], &values[values.len() - 1]);
    let refusal = format!("`{}` cannot take this `{name}`: its values run from {first} to {last}", signature.ident);
    Ok(quote!(#before match #name { #(#arms,)* _ => panic!(#refusal) } #after))
}

impl Operands {
    fn add(&mut self, name: &Ident, direction: &str, place: TokenStream, ty: &Type) -> syn::Result<()> {
        let first = self.list.len();
        self.add_elements(&format_ident!("{direction}"), place, ty)?;
        let text = (first..self.list.len()).map(|number| format!("{{{number}}}")).collect::<Vec<_>>().join(", ");
        let text = if matches!(ty, Type::Array(_)) { format!("{{{{{text}}}}}") } else { text };
        self.texts.push((name.to_string(), text));
        Ok(())
    }

    fn add_elements(&mut self, direction: &Ident, place: TokenStream, ty: &Type) -> syn::Result<()> {
        if let Type::Array(array) = ty {
            let Expr::Lit(ExprLit { lit: Lit::Int(length), .. }) = &array.len else {
                return Err(Error::new_spanned(array, "expected a literal length"));
            };
            return (0..length.base10_parse()?)
                .try_for_each(|index: usize| self.add_elements(direction, quote!(#place[#index]), &array.elem));
        }
        let bits = if matches!(ty, Type::Ptr(_)) { "64".to_string() } else { quote!(#ty).to_string().split_off(1) };
        let class = format_ident!("reg{bits}");
        self.list.push(quote!(#direction(#class) #place));
        Ok(())
    }

    /// Replaces each `$name` in an instruction.
    fn fill(&self, text: &str) -> String {
        let mut pieces = text.split('$');
        let start = pieces.next().unwrap_or_default().to_string();
        pieces.fold(start, |filled, piece| {
            let rest = piece.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            let wanted = &piece[..piece.len() - rest.len()];
            let named = (self.texts.iter())
                .filter(|(name, _)| name == wanted || name.trim_end_matches(|c: char| c.is_ascii_digit()) == wanted);
            filled + &named.map(|(_, text)| text.as_str()).collect::<Vec<_>>().join(", ") + rest
        })
    }
}

/// Reads `0..=7` or `24..=256, 8`.
fn values(input: ParseStream) -> syn::Result<Vec<LitInt>> {
    let number = || input.parse::<LitInt>()?.base10_parse::<usize>();
    let (first, _, last) = (number()?, input.parse::<Token![..=]>()?, number()?);
    let step = if input.parse::<Option<Token![,]>>()?.is_some() { number()? } else { 1 };
    Ok((first..=last).step_by(step).map(|value| LitInt::new(&value.to_string(), Span::call_site())).collect())
}
