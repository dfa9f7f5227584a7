//! `lockbench init --curl`: the operations and the service of a workload around an application.

use indexmap::IndexMap;

use crate::import::curl::CurlRequest;
use crate::model::{holds_secret, regex, replace_secrets};

/// A browser's own, or those that lockbench sets itself.
const DROPPED: &str = "(?i)^(content-length|accept-encoding|connection|priority|te|sec-.*|if-none-match|if-modified-since)$";

/// The variables that stand for secrets, each with its value and with where the user finds that.
#[derive(Default)]
pub struct Secrets(IndexMap<String, (String, String)>);

impl Secrets {
    /// `${NAME}`. One value has one name.
    fn variable(&mut self, field: &str, value: &str, origin: String) -> String {
        let stem = field
            .to_uppercase()
            .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        let mut names = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names
            .find(|name| self.0.get(name).is_none_or(|(known, _)| known == value))
            .expect("the numbers do not end");
        self.0.entry(name.clone()).or_insert((value.into(), origin));
        format!("${{{name}}}")
    }

    fn hide(&mut self, text: &str, file: &str) -> String {
        let text = regex!(r"\$([A-Z_][A-Z0-9_]*)").replace_all(text, "$${${1}}");
        replace_secrets(&text, |field, value| {
            self.variable(field, value, format!("the value of {field} in {file}"))
        })
    }

    fn hide_header(&mut self, name: &str, value: &str, file: &str) -> String {
        let value = regex!(r"\$([A-Z_][A-Z0-9_]*)").replace_all(value, "$${${1}}");
        let scheme = regex!(r"(?i)^(bearer|basic|token) +")
            .find(&value)
            .map_or("", |scheme| scheme.as_str());
        match holds_secret(&format!("{name} = {value:?}")) {
            false => value.into(),
            true if scheme.is_empty() => {
                self.variable(name, &value, format!("the header {name} in {file}"))
            }
            true => {
                scheme.to_owned()
                    + &self.variable(
                        "TOKEN",
                        &value,
                        format!("what follows `{}` in {file}", scheme.trim()),
                    )
            }
        }
    }

    pub fn advice(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, (_, origin))| {
            format!("A secret was left out. Before you run it: export {name}=…   # {origin}")
        })
    }
}

/// The TOML of one operation, which came from `file`. `key` is its name, as TOML takes it.
pub fn operation(
    key: &str,
    file: &str,
    requests: Vec<CurlRequest>,
    secrets: &mut Secrets,
) -> String {
    let mut text = format!(
        "\n[operation.{key}]\n\
         # With no `draw`, all requests are identical. Draw values, and write {{product}} or {{buyer.token}} in a request.\n\
         # draw = {{ product = \"random(1, 200)\", buyer = \"SELECT id, token FROM accounts\" }}\n\
         # locks = [\"product:{{product}}\"]   # for an outside lock\n"
    );
    let url_pattern = regex!(r"^(?:\w+://)?(?:([^/?]*)@)?([^/?]*)([^#]*)");
    let dropped = regex!(DROPPED);
    for mut request in requests {
        let parts = url_pattern
            .captures(&request.url)
            .expect("it matches any text");
        let path = format!("/{}", parts[3].trim_start_matches('/'));
        // A framework compares the origin with the host.
        if request
            .headers
            .keys()
            .any(|name| name.eq_ignore_ascii_case("origin"))
            && !request
                .headers
                .keys()
                .any(|name| name.eq_ignore_ascii_case("host"))
        {
            request.headers.insert("Host".into(), parts[2].into());
        }
        let kept = request
            .headers
            .iter()
            .filter(|(name, _)| !dropped.is_match(name));
        let mut headers =
            toml::Table::from_iter(kept.map(|(name, value)| {
                (name.clone(), secrets.hide_header(name, value, file).into())
            }));
        if request.has_login || parts.get(1).is_some() {
            let login = secrets.variable(
                "LOGIN",
                file,
                format!("the user:password in {file}, in base64"),
            );
            headers.insert("Authorization".into(), format!("Basic {login}").into());
        }
        let mut field = |name: &str, value: toml::Value| text += &format!("{name} = {value}\n");
        field(
            &format!("\n[[operation.{key}.request]]\nurl"),
            secrets.hide(&path, file).into(),
        );
        request
            .method
            .into_iter()
            .for_each(|method| field("method", method.into()));
        if !headers.is_empty() {
            field("headers", headers.into());
        }
        if !request.body.is_empty() {
            field("body", secrets.hide(&request.body, file).into());
        }
    }
    text
}

pub fn service(command: &[String], folder: Option<String>) -> String {
    let folder = folder.map(|folder| format!("folder = {folder}\n"));
    format!(
        "\n[service]\n\
         # It gets DATABASE_URL and PORT. It is sent hundreds of real requests, so turn off its mail and payments.\n\
         command = {}\n{}\
         # env = {{ DB_PORT = \"{{store.port}}\", DB_NAME = \"{{store.database}}\" }}   # if it reads other names\n\
         # servers = [\"redis\"]   # it then gets REDIS_URL\n",
        toml::Value::from(command.to_vec()),
        folder.unwrap_or_default()
    )
}
