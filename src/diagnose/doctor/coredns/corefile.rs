//! How a Corefile serves `clusterset.local`.

pub(super) const ZONE: &str = "clusterset.local";
/// Every imported EndpointSlice has this label.
const WITHOUT_IMPORTS: &str = "!multicluster.kubernetes.io/source-cluster";

const SERVER_BLOCK: &str = " {
    errors
    kubernetes clusterset.local {
        multicluster clusterset.local
        labels multicluster.kubernetes.io/service-name
    }
    cache 30
    loadbalance
}
";

/// One block of the `kubernetes` plugin.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Plugin {
    /// `clusterset.local` is among its zones.
    pub zone: bool,
    pub multicluster: bool,
    /// Its `labels` leave the imported slices out.
    pub hides_imports: bool,
}

#[derive(Debug, Default)]
pub(super) struct Corefile {
    pub kubernetes: Vec<Plugin>,
    /// The separate `multicluster` plugin, which needs an image that has it.
    pub separate_plugin: bool,
    /// Another server is asked for the zone.
    pub forwards: bool,
    /// It pulls in files that cannot be seen from here.
    pub imports: bool,
}

/// Also as the key of a server block, such as `dns://clusterset.local.:53`.
fn is_zone(word: &&str) -> bool {
    let host = word.rsplit("://").next().unwrap_or_default();
    let host = host.split([':', ',', '{']).next().unwrap_or_default();
    host.trim_end_matches('.').eq_ignore_ascii_case(ZONE)
}

/// The Corefile with the lines of docs/dns.md. `None` if it has some of them, may import them, or has
/// no place for them.
pub(super) fn merged(text: &str) -> Option<String> {
    let found = Corefile::parse(text);
    if text.contains(ZONE) || found.imports || found.kubernetes.is_empty() {
        return None;
    }
    let (mut lines, mut plugin) = (Vec::<String>::new(), None);
    for line in text.lines() {
        let code = line.split('#').next().unwrap_or_default().trim_end();
        let indent = &line[..line.len() - line.trim_start().len()];
        let labels = format!("{indent}    labels {WITHOUT_IMPORTS}");
        match (code.split_whitespace().next(), plugin) {
            (Some("kubernetes"), _) if code.ends_with('{') => {
                lines.extend([line.into(), labels]);
                plugin = Some(lines.len() - 1);
            }
            (Some("kubernetes"), _) => {
                lines.extend([format!("{code} {{"), labels, format!("{indent}}}")])
            }
            // The plugin takes one selector.
            (Some("labels"), Some(ours)) => lines[ours] = format!("{code},{WITHOUT_IMPORTS}"),
            (word, _) => {
                plugin = plugin.filter(|_| word != Some("}"));
                lines.push(line.into());
            }
        }
    }
    let mut ports = text
        .split_whitespace()
        .filter_map(|word| word.strip_prefix(".:"));
    let port = ports
        .find_map(|port| port.parse::<u16>().ok())
        .unwrap_or(53);
    Some(format!("{}\n{ZONE}:{port}{SERVER_BLOCK}", lines.join("\n")))
}

impl Corefile {
    pub(super) fn parse(text: &str) -> Self {
        let (mut found, mut blocks, mut own_server) = (Self::default(), Vec::new(), false);
        for line in text.lines() {
            let code = line.split('#').next().unwrap_or_default();
            let words: Vec<_> = code.split_whitespace().collect();
            let Some((&directive, arguments)) = words.split_first() else {
                continue;
            };
            let names_zone = words.iter().any(is_zone);
            match (directive, blocks.last(), found.kubernetes.last_mut()) {
                ("import", ..) => found.imports = true,
                (_, None, _) => own_server = names_zone,
                ("multicluster", Some(&"kubernetes"), Some(plugin)) => {
                    plugin.multicluster |= names_zone;
                }
                ("labels", Some(&"kubernetes"), Some(plugin)) => {
                    plugin.hides_imports |= code.contains(WITHOUT_IMPORTS);
                }
                // Without zones of its own, it has the server's.
                ("kubernetes", ..) => found.kubernetes.push(Plugin {
                    zone: names_zone || (own_server && matches!(arguments, [] | ["{"])),
                    ..Plugin::default()
                }),
                ("multicluster", ..) => found.separate_plugin = true,
                ("forward", ..) => found.forwards |= own_server || names_zone,
                _ => {}
            }
            for word in words {
                match word {
                    "}" => blocks.truncate(blocks.len().saturating_sub(1)),
                    _ if word.ends_with('{') => blocks.push(directive),
                    _ => {}
                }
            }
        }
        found
    }

    /// The block that answers for the zone.
    pub(super) fn serving(&self) -> Option<&Plugin> {
        let mut all = self.kubernetes.iter();
        all.find(|plugin| plugin.zone && plugin.multicluster)
    }
}
