//! Just enough YAML for a workflow that people read: ordered keys, block scripts, and text that
//! stays text to both YAML and GitHub.

use std::fmt::Write;

#[derive(Debug, Clone)]
pub enum Node {
    Text(String),
    /// A number or a boolean.
    Bare(String),
    List(Vec<Node>),
    Map(Map),
}

#[derive(Debug, Clone, Default)]
pub struct Map(Vec<(String, Node)>);

/// GitHub evaluates `${{ }}` in any value, so in plain text it is written as an expression that
/// gives those three characters.
pub fn literal(text: &str) -> String {
    text.replace("${{", "${{ '${{' }}")
}

pub fn expression(code: impl AsRef<str>) -> Node {
    Node::Text(format!("${{{{ {} }}}}", code.as_ref()))
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::Text(literal(text))
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<bool> for Node {
    fn from(value: bool) -> Self {
        Self::Bare(value.to_string())
    }
}

impl From<u32> for Node {
    fn from(value: u32) -> Self {
        Self::Bare(value.to_string())
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Node>> From<Vec<T>> for Node {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl Map {
    pub fn of(key: &str, value: impl Into<Node>) -> Self {
        Self::default().with(key, value)
    }

    /// A key that is there already is replaced. An empty list or map is left out.
    pub fn with(mut self, key: &str, value: impl Into<Node>) -> Self {
        self.0.retain(|(known, _)| known != key);
        match value.into() {
            Node::List(items) if items.is_empty() => {}
            Node::Map(map) if map.0.is_empty() => {}
            value => self.0.push((key.to_owned(), value)),
        }
        self
    }

    pub fn and(self, more: Self) -> Self {
        more.0
            .into_iter()
            .fold(self, |map, (key, value)| map.with(&key, value))
    }

    pub fn document(&self) -> String {
        let mut out = String::new();
        self.write(&mut out, 0, "");
        out
    }

    /// `lead` takes the place of the first key's indentation, as the dash of a list does.
    fn write(&self, out: &mut String, depth: usize, lead: &str) {
        let indent = "  ".repeat(depth);
        for (index, (key, value)) in self.0.iter().enumerate() {
            let is_job = depth == 1
                && matches!(value, Node::Map(job) if job.0.iter().any(|(key, _)| key == "steps"));
            if index > 0 && (depth == 0 || is_job) {
                out.push('\n');
            }
            // GitHub's own `on` is by custom not quoted.
            let key = if depth == 0 {
                key.clone()
            } else {
                scalar(key, false)
            };
            let _ = write!(out, "{}{key}:", if index == 0 { lead } else { &indent });
            value.write(out, depth + 1);
        }
    }
}

impl Node {
    fn write(&self, out: &mut String, depth: usize) {
        let indent = "  ".repeat(depth);
        match self {
            Self::Map(map) => {
                out.push('\n');
                map.write(out, depth, &indent);
            }
            Self::List(items) if matches!(items.first(), Some(Self::Map(_))) => {
                out.push('\n');
                for item in items {
                    if let Self::Map(map) = item {
                        map.write(out, depth + 1, &format!("{indent}- "));
                    }
                }
            }
            Self::Text(text) if fits_block(text) => {
                out.push_str(if text.ends_with('\n') {
                    " |\n"
                } else {
                    " |-\n"
                });
                for line in text.lines() {
                    let _ = writeln!(out, "{}{line}", if line.is_empty() { "" } else { &indent });
                }
            }
            _ => _ = writeln!(out, " {}", self.inline(false)),
        }
    }

    fn inline(&self, in_list: bool) -> String {
        match self {
            Self::Text(text) => scalar(text, in_list),
            Self::Bare(text) => text.clone(),
            Self::List(items) => {
                let items: Vec<String> = items.iter().map(|item| item.inline(true)).collect();
                format!("[{}]", items.join(", "))
            }
            Self::Map(_) => unreachable!("a list holds only maps, or none"),
        }
    }
}

/// Characters that YAML forbids, or that some of its readers take for the end of a line.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text
            .strip_suffix('\n')
            .unwrap_or(text)
            .ends_with(char::is_whitespace)
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

fn scalar(text: &str, in_list: bool) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let breaks_list = in_list && text.contains([',', '[', ']', '{', '}', '?', ':']);
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '$')
        && text.chars().all(|c| c == ' ' || c.is_ascii_graphic())
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !breaks_list
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        _ if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
