//! A token is `muster1_FINGERPRINT_SECRET`, so it is all that a client needs to verify the server.

use std::{fmt, str::FromStr};

use ring::{digest, hmac, rand};

const PREFIX: &str = "muster1";
const SECRET_BYTES: usize = 24;

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest::digest(&digest::SHA256, bytes).as_ref().try_into().expect("a SHA-256 has 32 bytes")
}

/// 192 random bits, in hexadecimal.
pub fn random_secret() -> String {
    let bytes = rand::generate::<[u8; SECRET_BYTES]>(&rand::SystemRandom::new());
    hex::encode(bytes.expect("the kernel gives random bytes").expose())
}

/// As [`random_secret`], but the same for the same key and subject, so that it need not be stored.
pub fn derived_secret(key: &[u8], subject: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), subject.as_bytes());
    hex::encode(&tag.as_ref()[..SECRET_BYTES])
}

/// The SHA-256 of the authority's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(certificate_der: &[u8]) -> Self {
        Self(sha256(certificate_der))
    }

    /// Its first eight hexadecimal digits.
    pub fn short(self) -> u32 {
        u32::from_be_bytes([self.0[0], self.0[1], self.0[2], self.0[3]])
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// It has no `Display`, and its `Debug` hides the secret, so that it reaches no log by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    authority: Fingerprint,
    secret: String,
}

impl Token {
    pub fn generate(authority: Fingerprint) -> Self {
        Self { authority, secret: random_secret() }
    }

    pub fn derive(authority: Fingerprint, key: &[u8], subject: &str) -> Self {
        Self { authority, secret: derived_secret(key, subject) }
    }

    pub fn authority(&self) -> Fingerprint {
        self.authority
    }

    pub fn reveal(&self) -> String {
        format!("{PREFIX}_{}_{}", self.authority, self.secret)
    }

    /// What the server stores.
    pub fn hash(&self) -> [u8; 32] {
        sha256(self.reveal().as_bytes())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("authority", &self.authority).finish_non_exhaustive()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadToken {
    #[error("the token is empty")]
    Empty,
    #[error("this is not a Muster token: one starts with \"{PREFIX}_\"")]
    Foreign,
    #[error("the token is damaged or cut short; copy it again")]
    Damaged,
}

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        match text.trim_start_matches('\u{feff}').trim().split('_').collect::<Vec<_>>()[..] {
            [""] => Err(BadToken::Empty),
            [PREFIX, fingerprint, secret] => {
                let mut authority = [0; 32];
                hex::decode_to_slice(fingerprint, &mut authority).map_err(|_| BadToken::Damaged)?;
                hex::decode_to_slice(secret, &mut [0; SECRET_BYTES]).map_err(|_| BadToken::Damaged)?;
                Ok(Self { authority: Fingerprint(authority), secret: secret.to_owned() })
            }
            [PREFIX, ..] => Err(BadToken::Damaged),
            _ => Err(BadToken::Foreign),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_a_text_editor() {
        let token = Token::generate(Fingerprint::of(b"certificate"));
        assert_eq!(format!("\u{feff}{}\r\n", token.reveal()).parse(), Ok(token));
    }

    #[test]
    fn a_bad_token_names_its_fault() {
        let token = Token::generate(Fingerprint::of(b"certificate")).reveal();
        assert_eq!("\n".parse::<Token>(), Err(BadToken::Empty));
        assert_eq!("ghp_abc".parse::<Token>(), Err(BadToken::Foreign));
        assert_eq!(token[..token.len() - 2].parse::<Token>(), Err(BadToken::Damaged));
    }

    #[test]
    fn a_derived_token_depends_on_its_key_and_its_subject() {
        let derive = |key, subject| Token::derive(Fingerprint::of(b"certificate"), key, subject);
        assert_eq!(derive(b"a", "m1").reveal().parse(), Ok(derive(b"a", "m1")));
        assert!(derive(b"a", "m1") != derive(b"a", "m2") && derive(b"a", "m1") != derive(b"b", "m1"));
    }

    #[test]
    fn debug_hides_the_secret() {
        let token = Token::generate(Fingerprint::of(b"certificate"));
        assert!(!format!("{token:?}").contains(&token.secret));
    }
}
