//! A VM's label, as an element in its domain's `<metadata>`. It travels with the domain.

use std::str::FromStr;
use std::time::Duration;

use ebb_core::{Job, Label, Name, Tenure};
use quick_xml::Writer;
use roxmltree::{Document, Node};

const NAMESPACE: &str = "urn:ebb:vm:1";
const ATTRIBUTES: [&str; 8] = [
    "class",
    "cache-score",
    "application",
    "job",
    "job-size",
    "duration-ms",
    "tenant",
    "preemptible",
];

fn metadata<'a>(domain: Node<'a, 'a>) -> Option<Node<'a, 'a>> {
    domain.children().find(|child| child.has_tag_name("metadata"))
}

fn element<'a>(domain: Node<'a, 'a>) -> Option<Node<'a, 'a>> {
    metadata(domain)?.children().find(|child| child.tag_name().namespace() == Some(NAMESPACE))
}

pub(crate) fn read(domain: Node) -> Result<Label, String> {
    let Some(element) = element(domain) else { return Ok(Label::default()) };
    fn parsed<T: FromStr<Err: std::fmt::Display>>(
        element: Node,
        key: &str,
    ) -> Result<Option<T>, String> {
        element
            .attribute(key)
            .map(str::parse)
            .transpose()
            .map_err(|error| format!("`{key}` in its Ebb metadata: {error}"))
    }
    if let Some(unknown) =
        element.attributes().find(|attribute| !ATTRIBUTES.contains(&attribute.name()))
    {
        return Err(format!(
            "its Ebb metadata has `{}`, which is none of {}",
            unknown.name(),
            ATTRIBUTES.join(", ")
        ));
    }
    let size = parsed(element, "job-size")?.unwrap_or(1);
    let preemptible = parsed(element, "preemptible")?.unwrap_or(false);
    Ok(Label {
        duration: parsed(element, "duration-ms")?
            .map(|ms: u64| Duration::from_millis(ms.min(1 << 50))),
        tenure: parsed(element, "tenant")?.map(|tenant| Tenure { tenant, preemptible }),
        class: parsed(element, "class")?.unwrap_or_default(),
        score: parsed(element, "cache-score")?.unwrap_or_default(),
        application: parsed(element, "application")?,
        job: parsed(element, "job")?.map(|name| Job { name, size }),
    })
}

/// The domain's XML with this label, in place of any that it had.
pub fn write(xml: &str, label: &Label) -> Result<String, String> {
    let values = [
        Some(label.class.to_string()),
        Some(label.score.to_string()),
        label.application.as_ref().map(Name::to_string),
        label.job.as_ref().map(|job| job.name.to_string()),
        label.job.as_ref().map(|job| job.size.to_string()),
        label.duration.map(|duration| duration.as_millis().to_string()),
        label.tenure.as_ref().map(|tenure| tenure.tenant.to_string()),
        label.tenure.as_ref().map(|tenure| tenure.preemptible.to_string()),
    ];
    let given = ATTRIBUTES
        .into_iter()
        .zip(&values)
        .filter_map(|(key, value)| Some((key, value.as_deref()?)));
    let mut writer = Writer::new(Vec::new());
    writer
        .create_element("ebb:vm")
        .with_attribute(("xmlns:ebb", NAMESPACE))
        .with_attributes(given)
        .write_empty()
        .map_err(|error| error.to_string())?;
    let ours = String::from_utf8_lossy(writer.get_ref());

    let document = Document::parse(xml).map_err(|error| error.to_string())?;
    let domain = document.root_element();
    let before = |node: Node| node.range().start..node.range().start;
    let (range, text) = match (element(domain), metadata(domain)) {
        (Some(old), _) => (old.range(), ours.into_owned()),
        (None, Some(parent)) => match parent.first_element_child() {
            Some(sibling) => (before(sibling), ours.into_owned()),
            None => (parent.range(), format!("<metadata>{ours}</metadata>")),
        },
        (None, None) => (
            before(domain.first_element_child().ok_or("the domain is empty")?),
            format!("<metadata>{ours}</metadata>"),
        ),
    };
    Ok([&xml[..range.start], &text, &xml[range.end..]].concat())
}

#[cfg(test)]
mod tests {
    use ebb_core::{CacheScore, Class};

    use super::*;

    fn label_of(xml: &str) -> Result<Label, String> {
        read(Document::parse(xml).unwrap().root_element())
    }

    #[test]
    fn a_label_reads_back_whatever_the_domain_had_and_whatever_its_names_hold() {
        let name = Name::new("\"/><devices a='&").unwrap();
        let job = Some(Job { name: name.clone(), size: 3 });
        let label = Label {
            class: Class::Discrete,
            score: CacheScore::new(7).unwrap(),
            application: Some(name.clone()),
            job,
            duration: Some(Duration::from_secs(90)),
            tenure: Some(Tenure { tenant: name, preemptible: true }),
        };
        for had in [
            "",
            "<metadata/>",
            "<metadata><o:x xmlns:o='other'/></metadata>",
            "<metadata><e:vm xmlns:e='urn:ebb:vm:1' class='intense'/></metadata>",
        ] {
            let xml = write(&format!("<domain><name>a</name>{had}</domain>"), &label).unwrap();
            assert_eq!(label_of(&xml), Ok(label.clone()), "{xml}");
            assert_eq!(xml.contains("o:x"), had.contains("o:x"));
        }
    }

    #[test]
    fn a_misspelt_label_is_an_error() {
        for (attribute, cause) in [
            ("class='fast'", "the classes are"),
            ("cache-score='31'", "0 to 30"),
            ("score='3'", "none of class"),
        ] {
            let xml = format!(
                "<domain><metadata><vm xmlns='urn:ebb:vm:1' {attribute}/></metadata></domain>"
            );
            assert!(label_of(&xml).unwrap_err().contains(cause));
        }
    }
}
