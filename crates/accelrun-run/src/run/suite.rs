//! The collector's list, held against the pool.

use std::collections::{BTreeMap, HashMap};

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::need::Need;
use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::plan::{ShapeId, Shapes, Test};
use accelrun_core::settings::declare;
use accelrun_sys::Error;

use super::variants::Variants;
use crate::protocol::{Collected, CollectedTest, TestRef};
use crate::serve::Context;

pub struct Case {
    pub id: String,
    /// How many tests before it have the same id.
    repeat: usize,
    need: usize,
    pub variant: Option<String>,
}

#[derive(Default)]
pub struct Suite {
    /// The tests to run, numbered as the scheduler numbers them.
    pub cases: Vec<Case>,
    needs: Vec<Need>,
}

pub struct Planned {
    pub suite: Suite,
    pub tests: Vec<Test>,
    /// Tests that this pool can never run, and why.
    pub unmet: Vec<(Case, String)>,
}

impl Suite {
    pub fn plan(
        collected: Collected,
        context: &mut Context,
        shapes: &mut Shapes,
        variants: &mut Variants,
        history: &Entries,
    ) -> Result<Planned, Error> {
        let needs = read_needs(&collected, context)?;
        for name in collected.tests.iter().filter_map(|test| test.2.as_deref()) {
            variants.add(name, &context.settings)?;
        }
        if needs.iter().any(|need| !need.needs.is_empty()) || variants.need_capabilities() {
            context.probe_capabilities();
            shapes.set_pool(context.site.pool.clone());
        }
        let repeats = repeats(&collected.tests);
        let mut fits: HashMap<(usize, Option<String>), Result<ShapeId, String>> = HashMap::new();
        let (mut cases, mut tests, mut unmet) = (Vec::new(), Vec::new(), Vec::new());
        for (CollectedTest(id, need, variant, family, group), repeat) in
            collected.tests.into_iter().zip(repeats)
        {
            let fit = fits.entry((need, variant.clone())).or_insert_with(|| {
                let mut need = needs[need].clone();
                need.needs.extend(
                    variant
                        .iter()
                        .flat_map(|name| variants.get(name).needs())
                        .cloned(),
                );
                let shape = Shape::of(&need, shapes.pool())
                    .map_err(|unmet| context.site.explain(&unmet))?;
                Ok(shapes.intern(Shape {
                    variant: variant.clone(),
                    ..shape
                }))
            });
            let case = Case {
                id,
                repeat,
                need,
                variant,
            };
            match fit {
                Ok(shape) => {
                    let (guessed, history) =
                        (!needs[need].declares_size(), history.get(&case.id).copied());
                    tests.push(Test {
                        shape: *shape,
                        guessed,
                        group,
                        family,
                        history,
                    });
                    cases.push(case);
                }
                Err(reason) => unmet.push((case, reason.clone())),
            }
        }
        Ok(Planned {
            suite: Self { cases, needs },
            tests,
            unmet,
        })
    }

    pub fn reference(&self, test: usize) -> TestRef<'_> {
        (&self.cases[test].id, self.cases[test].repeat)
    }

    pub fn is_unmarked(&self, test: usize) -> bool {
        self.needs[self.cases[test].need] == Need::default()
    }

    pub fn roles(&self, test: usize) -> &BTreeMap<String, usize> {
        &self.needs[self.cases[test].need].roles
    }
}

fn read_needs(collected: &Collected, context: &Context) -> Result<Vec<Need>, Error> {
    let read = |(index, markers): (usize, &Vec<_>)| {
        declare::declared(markers, &context.settings).map_err(|error| {
            let test = collected
                .tests
                .iter()
                .find(|test| test.1 == index)
                .map_or("", |test| &test.0);
            Error::usage(format!("bad accel marker on {test}: {error}"))
        })
    };
    collected.markers.iter().enumerate().map(read).collect()
}

fn repeats(tests: &[CollectedTest]) -> Vec<usize> {
    let mut seen: HashMap<&str, usize> = HashMap::with_capacity(tests.len());
    tests
        .iter()
        .map(|test| {
            *seen
                .entry(&test.0)
                .and_modify(|count| *count += 1)
                .or_default()
        })
        .collect()
}
