//! A merged report as JUnit XML, with the names that pytest's own file would give.
//!
//! The elements are streamed through `quick-xml`. `quick-junit` removes the tabs from every text,
//! which garbles captured output, and holds a second copy of all tests in memory.

use std::borrow::Cow;
use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::merge::Merged;
use super::{Outcome, Run, Test};

pub fn write(merged: &Merged, out: impl Write) -> io::Result<()> {
    let report = &merged.report;
    let number = |outcomes: &[Outcome]| {
        report
            .tests
            .iter()
            .filter(|test| outcomes.contains(&test.outcome))
            .count()
    };
    // A reader that sees only this file must not take a failed merge for a pass.
    let extra = usize::from(
        !report.complete
            || (!report.problems.is_empty() && number(&[Outcome::Failed, Outcome::Error]) == 0),
    );
    let seconds: f64 = report.tests.iter().map(|test| test.seconds).sum();
    let totals = [
        ("name", "pytest".to_owned()),
        ("tests", (report.tests.len() + extra).to_string()),
        ("failures", number(&[Outcome::Failed]).to_string()),
        (
            "errors",
            (number(&[Outcome::Error, Outcome::Unfinished]) + extra).to_string(),
        ),
        (
            "skipped",
            number(&[Outcome::Skipped, Outcome::Xfailed]).to_string(),
        ),
        ("time", format!("{seconds:.3}")),
    ];
    let mut pools: Vec<_> = report
        .runs
        .iter()
        .map(|run| ("accelrun.pool", run.pool.to_string()))
        .collect();
    pools.sort();
    pools.dedup();

    let mut xml = Writer::new_with_indent(out, b' ', 1);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("utf-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| {
            let suite = xml.create_element("testsuite");
            let suite =
                suite.with_attributes(totals.iter().map(|(key, value)| (*key, value.as_str())));
            suite.write_inner_content(|xml| {
                properties(xml, &pools)?;
                for test in &report.tests {
                    case(xml, test, &report.runs)?;
                }
                if extra > 0 {
                    let verdict = Test {
                        id: "accelrun::merge".into(),
                        outcome: Outcome::Error,
                        reason: report.problems.first().cloned(),
                        text: report.problems.join("\n"),
                        ..Test::default()
                    };
                    case(xml, &verdict, &report.runs)?;
                }
                Ok(())
            })?;
            Ok(())
        })?;
    xml.get_mut().write_all(b"\n")
}

fn properties<W: Write>(xml: &mut Writer<W>, pairs: &[(&str, String)]) -> io::Result<()> {
    if !pairs.is_empty() {
        xml.create_element("properties")
            .write_inner_content(|xml| {
                for (name, value) in pairs {
                    let attributes = [("name", *name), ("value", &xml_safe(value))];
                    xml.create_element("property")
                        .with_attributes(attributes)
                        .write_empty()?;
                }
                Ok(())
            })?;
    }
    Ok(())
}

fn case<W: Write>(xml: &mut Writer<W>, test: &Test, runs: &[Run]) -> io::Result<()> {
    let (class, name) = names(&test.id);
    let attributes = [
        ("classname", &*xml_safe(&class)),
        ("name", &xml_safe(&name)),
        ("time", &format!("{:.3}", test.seconds)),
    ];
    let devices = (!test.devices.is_empty()).then(|| ("accelrun.devices", test.devices.join(",")));
    let variant = test.variant.clone().map(|name| ("accelrun.variant", name));
    let element = xml.create_element("testcase").with_attributes(attributes);
    element.write_inner_content(|xml| {
        properties(xml, &Vec::from_iter(devices.into_iter().chain(variant)))?;
        let (tag, kind) = match test.outcome {
            Outcome::Passed | Outcome::Xpassed => return retries(xml, test),
            Outcome::Skipped => ("skipped", Some("pytest.skip")),
            Outcome::Xfailed => ("skipped", Some("pytest.xfail")),
            Outcome::Error | Outcome::Unfinished => ("error", None),
            Outcome::Failed => ("failure", None),
        };
        let reason = xml_safe(test.reason.as_deref().unwrap_or_default());
        let element = xml
            .create_element(tag)
            .with_attributes(kind.map(|kind| ("type", kind)));
        let element = element.with_attribute(("message", &*reason));
        element.write_text_content(BytesText::new(&xml_safe(&texts(test, runs))))?;
        retries(xml, test)
    })?;
    Ok(())
}

/// Writes the failures of retried attempts as Maven's Surefire does, which CI services read.
fn retries<W: Write>(xml: &mut Writer<W>, test: &Test) -> io::Result<()> {
    let tag = match test.outcome {
        Outcome::Passed | Outcome::Xpassed => "flakyFailure",
        _ => "rerunFailure",
    };
    let earlier = test.results().filter_map(|it| it.earlier_error.as_deref());
    let retried = test.results().flat_map(Test::retried_failures);
    let retried = retried.map(|it| it.error.as_deref().unwrap_or_default());
    for error in earlier
        .filter(|_| tag == "flakyFailure")
        .chain(retried)
        .map(xml_safe)
    {
        let attributes = [("message", &*error), ("type", "failure")];
        xml.create_element(tag)
            .with_attributes(attributes)
            .write_inner_content(|xml| {
                xml.create_element("stackTrace")
                    .write_text_content(BytesText::new(&error))?;
                Ok(())
            })?;
    }
    Ok(())
}

/// The failure of each lane that has one, under the lane's name where there are several lanes.
fn texts(test: &Test, runs: &[Run]) -> String {
    if test.other_runs.is_empty() || test.collector {
        return test.text.clone();
    }
    let failures = test.results().filter(|result| !result.text.is_empty());
    let failures =
        failures.map(|result| format!("In {}:\n{}", runs[result.run].name(), result.text));
    failures.collect::<Vec<_>>().join("\n\n")
}

/// A test's class name and name: `a/b.py::C::t[x::y]` gives `a.b.C` and `t[x::y]`.
fn names(id: &str) -> (String, String) {
    let (address, parameters) = id.split_at(id.find('[').unwrap_or(id.len()));
    let mut parts: Vec<String> = address.split("::").map(str::to_owned).collect();
    parts[0] = parts[0]
        .strip_suffix(".py")
        .unwrap_or(&parts[0])
        .replace('/', ".");
    let name = parts.pop().unwrap_or_default() + parameters;
    (parts.join("."), name)
}

/// Spells control characters out as pytest does, since XML cannot hold most of them in any form.
fn xml_safe(text: &str) -> Cow<'_, str> {
    let banned = |c: char| {
        (c < ' ' && !matches!(c, '\t' | '\n' | '\r')) || matches!(c, '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(banned) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if banned(c) {
            safe += &format!("#x{:02X}", c as u32);
        } else {
            safe.push(c);
        }
    }
    safe.into()
}
