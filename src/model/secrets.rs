//! Tokens and keys that a user has written out in a request.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// A name and its value, as in a URL, a header, a form, JSON, XML or a line of TOML.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([\w-]+)(\\?["']?\s*[=:>]\s*\\?["']?(?i:(?:bearer|basic|token) +)?)([^\s"'\\&,;<:?=\[]+)"#).expect("the pattern is fixed")
});
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)token|secret|passw|pwd|credential|signature|cookie|session|jwt|hmac|authoriz|authentic|(api|access|app|auth|client|functions|license|master|private|subscription)[-_]?key|(^|[-_])(auth|pass|sig)$")
        .expect("the pattern is fixed")
});

fn is_secret(field: &Captures<'_>) -> bool {
    let (name, value) = (&field[1], &field[3]);
    let is_word = |part: &str| {
        part.len() < 20
            || part.bytes().all(|byte| byte.is_ascii_digit())
            || !part.bytes().any(|byte| byte.is_ascii_digit())
    };
    let looks_drawn = !value.starts_with('/') && !value.split(['/', '.']).all(is_word);
    // `key` also names what is locked, but then it is a number or a placeholder.
    let is_key =
        name.eq_ignore_ascii_case("key") && value.len() >= 6 && value.parse::<u64>().is_err();
    !value.contains('{') && (SECRET_NAME.is_match(name) || is_key || looks_drawn)
}

/// Whether `text` gives a literal value to a name that suggests a secret, or has a value that looks
/// like one.
pub fn holds_secret(text: &str) -> bool {
    FIELD.captures_iter(text).any(|field| is_secret(&field))
}

/// Masks what [`holds_secret`] finds.
pub fn mask_secrets(text: &str) -> String {
    // A cookie's value follows its name, which alone would be taken for the secret.
    let cookies = super::regex!(r#"(?i)(cookie["']?\s*[=:]\s*["'])[^"'{]+(["'])"#);
    replace_secrets(&cookies.replace_all(text, "${1}***${2}"), |_, _| {
        "***".into()
    })
}

/// `stand_in` gets the name and the value of each.
pub fn replace_secrets(text: &str, mut stand_in: impl FnMut(&str, &str) -> String) -> String {
    let masked = |field: &Captures<'_>| match is_secret(field) {
        true => format!(
            "{}{}{}",
            &field[1],
            &field[2],
            stand_in(&field[1], &field[3])
        ),
        false => field[0].to_owned(),
    };
    FIELD.replace_all(text, masked).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_secret_is_found_and_masked_however_it_is_written() {
        for text in [
            r#"X-Auth-Token = "s3cret""#,
            r#"Cookie = "theme=dark; id=s3cret""#,
            r#"headers = { Authorization = 'Bearer s3cret' }"#,
            "url = 'http://127.0.0.1:80/buy/{key}?n=1&api_key=s3cret'",
            "http://h/buy?key=s3cret",
            r#"{"key": {key}, "client_secret": "s3cret"}"#,
            r#"body = "{\"password\": \"s3cret\"}""#,
            "<token>s3cret</token>",
            "X-Acme = 's3cret0123456789abcdefgh'",
        ] {
            assert!(
                holds_secret(text) && !mask_secrets(text).contains("s3cret"),
                "{text}"
            );
        }
    }

    #[test]
    fn placeholders_variables_and_ordinary_values_are_no_secrets() {
        for text in [
            r#"Authorization = "Bearer ${TOKEN}""#,
            r#"Idempotency-Key = "order-{id}""#,
            r#"Content-Type = "application/x-www-form-urlencoded; charset=utf-8""#,
            "http://auth-service:8080/api/v2/buy?key={key}&session=s{id}&api_key=${KEY}&key=7",
        ] {
            assert!(!holds_secret(text), "{text}");
        }
    }
}
