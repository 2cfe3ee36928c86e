//! Every link of the manual leads to a file of the repository, and to a heading that it has.

use std::fs;
use std::path::Path;

use anyhow::Result;

const OUTSIDE_DOCS: [&str; 4] = [
    "README.md",
    "CHANGELOG.md",
    "tests/README.md",
    "tests/simulator/README.md",
];

/// The lines outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// As GitHub makes it.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let title: String = title.chars().filter(kept).collect();
    Some(title.to_lowercase().replace(' ', "-"))
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        file => page.with_file_name(file),
    };
    let has_heading = |text: String| prose(&text).filter_map(anchor).any(|one| one == heading);
    target.exists() && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
}

#[test]
fn no_link_is_broken_and_the_readme_links_every_page() -> Result<()> {
    let readme = fs::read_to_string(super::file("README.md"))?;
    let mut pages = Vec::from(OUTSIDE_DOCS.map(super::file));
    for entry in fs::read_dir(super::file("docs"))? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        if name.ends_with(".md") {
            assert!(readme.contains(&format!("(docs/{name})")), "{name}");
            pages.push(entry.path());
        }
    }
    let mut broken = Vec::new();
    for page in pages {
        let text = fs::read_to_string(&page)?;
        let starts = prose(&text).flat_map(|line| line.split("](").skip(1));
        let links = starts.filter_map(|rest| rest.split(')').next());
        let lost = links.filter(|link| !link.contains("://") && !leads_somewhere(&page, link));
        broken.extend(lost.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(())
}
