//! Reads `curl` commands, as they are typed or as a browser's "Copy as cURL" gives them.

use indexmap::IndexMap;

use crate::model::regex;

#[derive(Debug, Default, PartialEq)]
pub struct CurlRequest {
    pub url: String,
    pub method: Option<String>,
    pub headers: IndexMap<String, String>,
    pub body: String,
    /// Whether it has a login in `--user`, which is not kept.
    pub has_login: bool,
    puts_data_in_url: bool,
}

/// The options that take a value and change nothing in the request.
const IDLE: &str = "-o --output -w --write-out -m --max-time --connect-timeout --retry -c --cookie-jar --cacert --cert --key \
    -D --dump-header --max-redirs -x --proxy --resolve";
const SHORT_WITH_VALUE: &str = "XHdbuAeFTowmcDx";

/// The shell's `$'…'`, which a browser uses for a body with a quote or a line end, as `'…'`.
fn plain_quotes(text: &str) -> String {
    let pattern = regex!(r#"(?s)\$'((?:[^'\\]|\\.)*)'|'[^']*'|"(?:[^"\\]|\\.)*"|\\."#);
    let plain = |found: &regex::Captures<'_>| {
        let value = found.get(1).and_then(|inner| {
            crate::script::string_value(&format!("E'{}'", inner.as_str()), Default::default())
        });
        value.map_or(found[0].to_owned(), |value| {
            format!("'{}'", value.replace('\'', r"'\''"))
        })
    };
    pattern.replace_all(text, plain).into()
}

pub fn requests(text: &str) -> Result<Vec<CurlRequest>, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if text.contains("^\n") || text.contains("^\"") {
        return Err("it is written for Windows' cmd; choose \"Copy as cURL (bash)\"".into());
    }
    let words = shlex::split(&plain_quotes(&text)).ok_or("a quote in it is never closed")?;
    let words = Vec::from_iter(
        words
            .iter()
            .map(String::as_str)
            .filter(|word| !["", ";", "&&", "$"].contains(word)),
    );
    let commands = words
        .split(|word| ["curl", "curl.exe"].contains(word))
        .skip(1);
    match commands
        .map(CurlRequest::of)
        .collect::<Result<Vec<_>, _>>()?
    {
        none if none.is_empty() => Err(
            "it has no curl command; write one like curl localhost:8000/checkout -d 'product=7'"
                .into(),
        ),
        all => Ok(all),
    }
}

impl CurlRequest {
    fn of(words: &[&str]) -> Result<Self, String> {
        let (mut request, mut words) = (
            Self::default(),
            words
                .iter()
                .copied()
                .take_while(|word| !["|", ">"].contains(word)),
        );
        while let Some(word) = words.next() {
            let short = word
                .strip_prefix('-')
                .filter(|letters| !letters.starts_with('-'))
                .and_then(|letters| letters.find(|letter| SHORT_WITH_VALUE.contains(letter)));
            let (option, attached) = match short {
                Some(place) => (
                    format!("-{}", &word[place + 1..place + 2]),
                    Some(&word[place + 2..]).filter(|value| !value.is_empty()),
                ),
                None => (word.to_owned(), None),
            };
            request.take(&option, || {
                attached
                    .or_else(|| words.next())
                    .ok_or(format!("{option} has no value"))
            })?;
        }
        if request.url.is_empty() {
            return Err("a curl command in it has no URL".into());
        }
        if request.puts_data_in_url && !request.body.is_empty() {
            request.url += if request.url.contains('?') { "&" } else { "?" };
            request.url += &std::mem::take(&mut request.body);
        }
        Ok(request)
    }

    fn take<'a>(
        &mut self,
        option: &str,
        mut value: impl FnMut() -> Result<&'a str, String>,
    ) -> Result<(), String> {
        let mut header = |name: &str, value: &str| {
            drop(self.headers.insert(name.trim().into(), value.trim().into()))
        };
        match option {
            "-X" | "--request" => self.method = Some(value()?.to_uppercase()),
            "-I" | "--head" => self.method = Some("HEAD".into()),
            "-G" | "--get" => self.puts_data_in_url = true,
            "-H" | "--header" => value()?
                .split_once(':')
                .into_iter()
                .for_each(|(name, value)| header(name, value)),
            "-A" | "--user-agent" => header("User-Agent", value()?),
            "-e" | "--referer" => header("Referer", value()?),
            // With no `=` it names a file, and each operation has a jar of its own.
            "-b" | "--cookie" => Some(value()?)
                .filter(|cookies| cookies.contains('='))
                .into_iter()
                .for_each(|cookies| header("Cookie", cookies)),
            "-u" | "--user" => self.has_login = !value()?.is_empty(),
            "-d" | "--data" | "--data-raw" | "--data-binary" | "--data-ascii"
            | "--data-urlencode" | "--json" => {
                let mut data = value()?.to_owned();
                if data.starts_with('@') && option != "--data-raw" {
                    return Err(format!(
                        "{option} reads the file {}; put its text in the command",
                        &data[1..]
                    ));
                }
                if let Some((name, value)) = data
                    .split_once('=')
                    .filter(|_| option == "--data-urlencode")
                {
                    data = format!(
                        "{name}={}",
                        String::from_iter(url::form_urlencoded::byte_serialize(value.as_bytes()))
                    );
                }
                self.body += if self.body.is_empty() { "" } else { "&" };
                self.body += &data;
                if data.is_empty() {
                    self.method.get_or_insert("POST".into());
                }
            }
            "-F" | "--form" | "-T" | "--upload-file" => {
                return Err(format!(
                    "{option} uploads a form or a file, which a request cannot; send it with --data"
                ));
            }
            "--url" => self.url = value()?.into(),
            _ if IDLE.split_whitespace().any(|idle| idle == option) => drop(value()?),
            _ if self.url.is_empty() && !option.starts_with('-') => {
                self.url = option.trim_end_matches(';').into()
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_typed_command_and_a_copied_one_give_the_same_request() {
        let typed = requests("# buy\n$ curl -sXPUT -d \"it's\" -H'A: b' -o /dev/null h/buy | jq .")
            .unwrap();
        let copied = requests("\u{feff}curl 'h/buy' \\\r\n  -X 'PUT' \\\r\n  -H 'A: b' \\\r\n  --data-raw $'it\\'s' --compressed ;\r\n").unwrap();
        assert_eq!(typed, copied);
        assert_eq!(
            (
                &typed[0].url[..],
                &typed[0].body[..],
                &typed[0].headers["A"][..]
            ),
            ("h/buy", "it's", "b")
        );
        assert_eq!(
            requests("curl a\ncurl -G b -d x=1").unwrap()[1].url,
            "b?x=1"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_body_is_read_back_and_no_text_causes_a_panic(body in "x[-a-dX$'\"\\\\é \n]{0,20}") {
            let command = format!("curl h --data-raw {}", shlex::try_quote(&body).unwrap());
            prop_assert_eq!(&requests(&command).unwrap()[0].body, &body);
            _ = requests(&format!("curl -{}", &body[1..]));
        }
    }
}
