//! What every HTML page shares. None needs the network, and maud escapes every name in it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use crate::compare::charts::lines;

pub fn page(title: &str, more_style: &'static str, body: Markup) -> String {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(more_style)) }
            }
            body { (body) }
        }
    };
    markup.into_string()
}

/// One number in a box, inside an element of the class `figures`.
pub fn figure(label: &str, value: &str, note: &str) -> Markup {
    html! { .figure { (label) b { (value) } small { (note) } } }
}
