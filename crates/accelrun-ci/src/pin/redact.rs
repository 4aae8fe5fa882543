//! Keeps the credentials in a repository's address out of locks and messages.

/// Splits an address into its public form and the parts that may be secret. A user name counts as
/// secret, since tokens are written there, except for ssh, where it is needed and public.
fn split(address: &str) -> (String, Vec<&str>) {
    let Some((scheme, rest)) = address.split_once("://") else {
        return (address.to_owned(), Vec::new());
    };
    if scheme == "file" {
        return (address.to_owned(), Vec::new());
    }
    // A password that was pasted unescaped may hold a `/`. Its start then looks like a bad port.
    let authority = rest.split('/').next().unwrap_or_default();
    let odd_port = |(_, port): (&str, &str)| !port.contains(']') && port.parse::<u16>().is_err();
    let has_password = match authority.split_once('@') {
        Some((login, _)) => login.contains(':'),
        None => authority.rsplit_once(':').is_some_and(odd_port),
    };
    let within = if has_password { rest } else { authority };
    let (login, location) = match within.rfind('@') {
        Some(at) => (&rest[..at], &rest[at + 1..]),
        None => ("", rest),
    };
    let (location, query) = location.split_once('?').unwrap_or((location, ""));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let mut secrets = vec![password, query];
    let public = if scheme.contains("ssh") && !user.is_empty() {
        format!("{scheme}://{user}@{location}")
    } else {
        secrets.push(user);
        format!("{scheme}://{location}")
    };
    secrets.retain(|secret| !secret.is_empty());
    (public, secrets)
}

pub fn address(address: &str) -> String {
    split(address).0
}

/// Removes credentials from git's output about `address`. Git's settings may have rewritten the
/// address with another login, so every address in the text is cleaned too.
pub fn message(text: &str, address: &str) -> String {
    let words: Vec<String> = text.split_whitespace().map(self::address).collect();
    // Shorter pieces would match inside ordinary words.
    let pieces = split(address).1.into_iter().flat_map(|s| s.split('/'));
    let pieces = pieces.filter(|piece| piece.len() > 3);
    pieces.fold(words.join(" "), |text, secret| text.replace(secret, "***"))
}
