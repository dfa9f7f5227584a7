//! `lockbench serve`.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::TcpListener;
use tonic::transport::{Certificate, Identity};

use super::args::ServeArgs;
use super::output::note;
use super::{runtime, signals};
use crate::lockd::{self, Options, ServeError, StateFile};
use crate::model::Error;
use crate::platform::allow_open_files;

pub fn serve(args: &ServeArgs) -> Result<(), Error> {
    let mut options = options(args)?;
    allow_open_files(1 << 20);
    runtime()?.block_on(async {
        let interrupt = signals::watch()?;
        let unusable = |error: std::io::Error| {
            let message = format!(
                "cannot listen on {}: {error}; give another HOST:PORT with --listen",
                args.listen
            );
            if error.kind() == ErrorKind::InvalidInput {
                Error::Input(message)
            } else {
                Error::Server(message)
            }
        };
        let listener = TcpListener::bind(&args.listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        exposure(address, &options).into_iter().for_each(note);
        options.state = Some(open_state(args, address)?);
        note(format!("Listening on {address}"));
        lockd::serve(listener, options, async move { interrupt.raised().await })
            .await
            .map_err(|error| match error {
                ServeError::Token | ServeError::Tls(_) => Error::Input(error.to_string()),
                _ => Error::Server(error.to_string()),
            })
    })
}

fn open_state(args: &ServeArgs, address: SocketAddr) -> Result<StateFile, Error> {
    let path = args.state.clone().or_else(|| default_state(address));
    let path = path.ok_or_else(|| {
        Error::Input(
            "there is no home folder for the server's state; give a file with --state".into(),
        )
    })?;
    let state = StateFile::open(&path).map_err(|error| Error::Input(error.to_string()))?;
    if !state.wait().is_zero() {
        note(format!(
            "Granting nothing for {}, until the leases from before the restart have run out. If none is in use, stop the server and remove {}.",
            humantime::format_duration(state.wait()),
            path.display()
        ));
    }
    Ok(state)
}

fn default_state(address: SocketAddr) -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = std::env::home_dir().map(|home| home.join(".local/state"));
    let folder = given
        .into_iter()
        .chain(usual)
        .find(|path| path.is_absolute())?;
    let host = address.ip().to_string().replace(':', "_");
    Some(folder.join(format!("lockbench/serve-{host}-{}", address.port())))
}

fn options(args: &ServeArgs) -> Result<Options, Error> {
    let read = |path: &Path| {
        std::fs::read_to_string(path)
            .map_err(|error| Error::Input(format!("cannot read {}: {error}", path.display())))
    };
    let tls = args
        .tls_cert
        .as_deref()
        .zip(args.tls_key.as_deref())
        .map(|(chain, key)| Ok::<_, Error>(Identity::from_pem(read(chain)?, read(key)?)));
    // Never a flag, as any user can read a command's arguments.
    let token = args
        .token_file
        .as_deref()
        .map(read)
        .transpose()?
        .or_else(|| std::env::var("LOCKBENCH_TOKEN").ok());
    Ok(Options {
        tls: tls.transpose()?,
        client_authority: args
            .tls_client_ca
            .as_deref()
            .map(read)
            .transpose()?
            .map(Certificate::from_pem),
        token: token.map(|token| token.trim().into()),
        state: None,
        is_throw_away: args.throw_away,
    })
}

fn exposure(address: SocketAddr, options: &Options) -> Option<String> {
    let lack = match (&options.tls, &options.token) {
        _ if address.ip().to_canonical().is_loopback() => return None,
        (Some(_), Some(_)) => return None,
        _ if options.client_authority.is_some() => return None,
        (None, Some(_)) => {
            "without TLS, so the token travels in the clear. Add --tls-cert and --tls-key"
        }
        (Some(_), None) => {
            "without a token, so anyone who reaches it can take any lock. Add --token-file"
        }
        (None, None) => {
            "without TLS or a token, so anyone who reaches it can take any lock. Add --tls-cert, \
             --tls-key and --token-file"
        }
    };
    Some(format!("Warning: this listens beyond loopback {lack}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warns_only_beyond_loopback_and_unprotected() {
        let protected = Options {
            tls: Some(Identity::from_pem("", "")),
            token: Some("t".into()),
            ..Options::default()
        };
        let warns = |address: &str, options: &Options| {
            exposure(address.parse().unwrap(), options).is_some()
        };
        assert!(
            warns("0.0.0.0:1", &Options::default())
                && !warns("[::1]:1", &Options::default())
                && !warns("0.0.0.0:1", &protected)
        );
    }
}
