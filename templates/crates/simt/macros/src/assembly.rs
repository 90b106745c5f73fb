//! Translates `ptx_asm!` to Rust's own `asm!`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, LitStr, Token, parenthesized};

/// A `"C"` operand is passed as this many numbers of 16 bytes.
const TEXT_WORDS: usize = 16;

#[derive(Default)]
struct Assembly {
    /// The operands of `asm!`. One of the user's operands may need several.
    operands: Vec<TokenStream>,
    /// What replaces `%0`, `%1` and so on.
    texts: Vec<String>,
    /// The PTX and the Rust that move 128-bit operands, before and after the user's text.
    ptx_before: String,
    ptx_after: String,
    rust_before: TokenStream,
    rust_after: TokenStream,
}

pub fn expand(input: ParseStream) -> syn::Result<TokenStream> {
    let literal: LitStr = input.parse()?;
    let (mut assembly, mut options) = (Assembly::default(), quote!(nostack));
    while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        let inside;
        let kind = Ident::parse_any(input)?;
        parenthesized!(inside in input);
        match kind.to_string().as_str() {
            "in" | "out" | "inout" => assembly.add(&kind, &inside.parse()?, &input.parse()?)?,
            // Assembly may touch memory unless it says otherwise.
            "clobber" | "options" => {
                let words: TokenStream = inside.parse()?;
                if words.into_iter().any(|word| matches!(word, TokenTree::Ident(word) if word == "register_only")) {
                    options = quote!(nostack, nomem);
                }
            }
            _ => return Err(Error::new(kind.span(), "expected `in`, `out`, `inout`, `clobber` or `options`")),
        }
    }
    let template = LitStr::new(&assembly.template(&literal)?, literal.span());
    let Assembly { operands, rust_before, rust_after, .. } = assembly;
    let call = quote!(::core::arch::asm!(#template, #(#operands,)* options(#options)));
    Ok(if rust_before.is_empty() { call } else { quote!({ #rust_before #call; #rust_after }) })
}

impl Assembly {
    fn add(&mut self, kind: &Ident, constraint: &LitStr, value: &Expr) -> syn::Result<()> {
        let prefix = match kind.to_string().as_str() {
            "in" => "",
            "out" => "=",
            _ => "+",
        };
        let text = match constraint.value().strip_prefix(prefix) {
            Some("h") => self.pass(quote!(#kind(reg16) #value)),
            Some("r" | "f") => self.pass(quote!(#kind(reg32) #value)),
            Some("l" | "d") => self.pass(quote!(#kind(reg64) #value)),
            Some("q") => self.pass_in_halves(kind, value),
            Some("n") if kind == "in" => self.pass(quote!(const #value)),
            Some("C") if kind == "in" => {
                let word = |word| self.pass(quote!(const ::cuda_device::ptx::text_word(#value, #word, #TEXT_WORDS)));
                format!("__rustkernel_text({})", (0..TEXT_WORDS).map(word).collect::<Vec<_>>().join(" "))
            }
            _ => {
                return Err(Error::new(
                    constraint.span(),
                    format!("write \"{prefix}r\", or h, l, q, f or d for the r"),
                ));
            }
        };
        self.texts.push(text);
        Ok(())
    }

    /// Adds an operand of `asm!`, and returns its placeholder.
    fn pass(&mut self, operand: TokenStream) -> String {
        self.operands.push(operand);
        format!("{{{}}}", self.operands.len() - 1)
    }

    /// Passes 128 bits, for which `asm!` has no register class. Returns the register that holds them.
    fn pass_in_halves(&mut self, kind: &Ident, value: &Expr) -> String {
        let register = format!("%wide{}", self.texts.len());
        let halves = format_ident!("halves{}", self.texts.len(), span = Span::mixed_site());
        let [low, high] = [0usize, 1].map(|half| self.pass(quote!(#kind(reg64) #halves[#half])));
        let start = if kind == "out" { quote!(0u128) } else { quote!(#value) };
        self.rust_before
            .extend(quote!(#[allow(unused_mut)] let mut #halves: [u64; 2] = ::core::mem::transmute(#start);));
        self.ptx_before += &format!(".reg .b128 {register};\n");
        if kind != "out" {
            self.ptx_before += &format!("mov.b128 {register}, {{{{{low}, {high}}}}};\n");
        }
        if kind != "in" {
            self.ptx_after += &format!("mov.b128 {{{{{low}, {high}}}}}, {register};\n");
            self.rust_after.extend(quote!(#value = ::core::mem::transmute(#halves);));
        }
        register
    }

    fn template(&self, literal: &LitStr) -> syn::Result<String> {
        let (text, mut result) = (literal.value().replace('{', "{{").replace('}', "}}"), String::new());
        let mut rest = text.as_str();
        while let Some((before, after)) = rest.split_once('%') {
            result += before;
            rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
            match after[..after.len() - rest.len()].parse::<usize>() {
                Ok(number) if number < self.texts.len() => result += &self.texts[number],
                Ok(number) => return Err(Error::new(literal.span(), format!("there is no operand %{number}"))),
                Err(_) => {
                    let fix = "write `%%` for the `%` of a register's name";
                    rest = rest.strip_prefix('%').ok_or_else(|| Error::new(literal.span(), fix))?;
                    result.push('%');
                }
            }
        }
        result += rest;
        if !self.ptx_before.is_empty() {
            result = format!("{{{{\n{}{result}\n{}}}}}", self.ptx_before, self.ptx_after);
        }
        // `asm!` refuses an operand that its text does not mention.
        Ok(format!(
            "{result} //{}",
            (0..self.operands.len()).map(|number| format!(" {{{number}}}")).collect::<String>()
        ))
    }
}
