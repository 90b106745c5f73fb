//! Translates `gpu_printf!` to a call of `vprintf`, whose arguments the host formats.
//!
//! A macro cannot see types, so `{}` becomes two conversions of our own. `%llT` reads the conversion letter that suits
//! the value's type, and `%llV` prints the value with that letter.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::ParseStream;
use syn::{Error, Expr, LitStr, Token};

pub fn expand(input: ParseStream) -> syn::Result<TokenStream> {
    let literal: LitStr = input.parse()?;
    input.parse::<Option<Token![,]>>()?;
    if let Some(format) = as_rust_format(&literal.value()) {
        let (format, arguments) = (LitStr::new(&format, literal.span()), input.parse::<TokenStream>()?);
        return Ok(quote!(::cuda_device::debug::print_formatted(::core::format_args!(#format, #arguments))));
    }
    let mut given = input.parse_terminated(<Expr as syn::parse::Parse>::parse, Token![,])?.into_iter();
    let wrong = |problem: &str| Error::new(literal.span(), problem);
    let mut next = || given.next().ok_or_else(|| wrong("there are more placeholders than arguments"));

    let (text, mut format, mut words) = (literal.value(), String::new(), Vec::new());
    let mut rest = text.as_str();
    while let Some(letter) = rest.chars().next() {
        if rest.starts_with("{{") || rest.starts_with("}}") || letter != '{' {
            format.extend(std::iter::repeat_n(letter, if letter == '%' { 2 } else { 1 }));
            rest = &rest[if rest.starts_with("{{") || rest.starts_with("}}") { 2 } else { letter.len_utf8() }..];
            continue;
        }
        let (inside, after) =
            rest[1..].split_once('}').ok_or_else(|| wrong("a `{` is not closed: write `{{` for one"))?;
        let spec = inside.strip_prefix(':').or(inside.is_empty().then_some(""));
        let spec =
            spec.ok_or_else(|| wrong("a placeholder cannot name its argument: write `{}`, and pass it after"))?;
        let shape = spec.trim_end_matches(char::is_alphabetic).replace('<', "-").replace('>', "");
        if !shape.chars().all(|c| c.is_ascii_digit() || "-+ #.*".contains(c)) {
            return Err(wrong("a placeholder holds flags, a width, a precision and a letter, as in `{:+8.2f}`"));
        }
        // A width and a precision are C `int`s, which share a word.
        let counts = shape.matches('*').map(|_| next()).collect::<syn::Result<Vec<_>>>()?;
        let shifts = (0..counts.len()).map(|position| 32 * position);
        let counts = (!counts.is_empty()).then(|| quote!(0 #(| ((#counts) as u32 as u64) << #shifts)*));
        let value = next()?;
        match &spec[spec.trim_end_matches(char::is_alphabetic).len()..] {
            "" => {
                format += &format!("%llT%{shape}llV");
                let counts = counts.into_iter();
                words.push(quote!({
                    let (letter, bits) = ::cuda_device::debug::GpuPrintfArg::tagged(#value);
                    [letter as u64, #(#counts,)* bits]
                }));
            }
            conversion => {
                let bits = match conversion {
                    "e" | "E" | "f" | "g" | "G" | "a" | "A" => quote!(((#value) as f64).to_bits()),
                    "d" | "i" | "u" | "x" | "X" | "o" | "b" | "c" | "p" => quote!((#value) as u64),
                    "s" => quote!(concat!(#value, "\0").as_ptr() as u64),
                    _ => {
                        return Err(wrong(
                            "a placeholder's letter is one of d, u, x, X, o, b, f, e, E, g, G, c, s and p",
                        ));
                    }
                };
                format += &format!("%{shape}ll{conversion}");
                let counts = counts.into_iter();
                words.push(quote!([#(#counts,)* #bits]));
            }
        }
        rest = after;
    }
    if let Some(extra) = given.next() {
        return Err(Error::new_spanned(extra, "there is no placeholder for this argument"));
    }
    format.push('\0');
    let (lengths, count) = (words.iter().enumerate().map(|(at, _)| quote::format_ident!("N{at}")), words.len() as i32);
    let lengths: Vec<_> = lengths.collect();
    Ok(quote!({
        #[repr(C)]
        struct Words<#(const #lengths: usize),*>(#([u64; #lengths]),*);
        let words = Words(#(#words),*);
        #[allow(unused_unsafe)]
        unsafe { ::cuda_device::debug::vprintf(#format.as_ptr(), (&raw const words).cast()) };
        #count
    }))
}

/// Returns a format string for `format_args!`, if a placeholder asks for `Debug`, which `vprintf` cannot show.
/// The letters of C that only name a type are dropped.
fn as_rust_format(text: &str) -> Option<String> {
    let (mut format, mut has_debug, mut rest) = (String::new(), false, text);
    while let Some(start) = rest.find('{') {
        let length = if rest[start..].starts_with("{{") { 2 } else { rest[start..].find('}')? };
        let (before, after) = rest.split_at(start + length);
        let has_spec = before[start..].contains(':');
        has_debug |= has_spec && before.ends_with('?');
        format += before.strip_suffix(['c', 'd', 'f', 'i', 's', 'u']).filter(|_| has_spec).unwrap_or(before);
        rest = after;
    }
    has_debug.then(|| format + rest)
}
