//! What each variant of a run has proven, and the passes that wait for that.

use std::collections::BTreeMap;

use super::retries::Verdict;
use crate::variant::{Evidence, Variant};

#[derive(Debug)]
struct Proof {
    variant: Variant,
    evidence: Evidence,
    held: Vec<Verdict>,
}

#[derive(Debug, Default)]
pub struct Proofs(BTreeMap<String, Proof>);

impl Proofs {
    pub fn add(&mut self, name: String, variant: Variant) {
        let proof = Proof {
            variant,
            evidence: Evidence::default(),
            held: Vec::new(),
        };
        self.0.entry(name).or_insert(proof);
    }

    pub fn variant(&self, name: Option<&str>) -> Option<&Variant> {
        Some(&self.0.get(name?)?.variant)
    }

    pub fn is_probe(&self, name: Option<&str>) -> bool {
        self.variant(name).is_some_and(Variant::is_probe)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Variant, &Evidence)> {
        let proofs = self.0.iter();
        proofs.map(|(name, proof)| (name.as_str(), &proof.variant, &proof.evidence))
    }

    /// Whether the variant has yet to be proven.
    pub fn awaits(&self, name: &str) -> bool {
        (self.0.get(name))
            .is_some_and(|it| it.variant.proof().is_some() && it.evidence.proof.is_none())
    }

    /// Holds a pass back if its variant has yet to be proven. Returns false if it can be reported
    /// now.
    pub fn hold(&mut self, name: Option<&str>, pass: Verdict) -> bool {
        let awaited = name
            .filter(|it| self.awaits(it))
            .and_then(|it| self.0.get_mut(it));
        let Some(proof) = awaited else {
            return false;
        };
        proof.held.push(pass);
        true
    }

    /// Records what a worker's output showed, and returns the passes that can now be reported.
    pub fn add_evidence(&mut self, name: Option<&str>, found: &Evidence) -> Vec<Verdict> {
        let Some(Proof { evidence, held, .. }) = name.and_then(|name| self.0.get_mut(name)) else {
            return Vec::new();
        };
        evidence.forbidden = evidence.forbidden.take().or(found.forbidden.clone());
        evidence.proof = evidence.proof.take().or(found.proof.clone());
        match evidence.proof {
            Some(_) => std::mem::take(held),
            None => Vec::new(),
        }
    }

    /// At the end of the run: the passes that were never proven, and why each fails.
    pub fn unproven(&mut self) -> Vec<(Verdict, String)> {
        let mut unproven = Vec::new();
        for (name, proof) in &mut self.0 {
            let pattern = proof.variant.proof().map_or("", |pattern| pattern.as_str());
            let why = format!(
                "variant {name} is not proven: the test passed, but no output of the variant matched {pattern:?}"
            );
            unproven.extend(proof.held.drain(..).map(|pass| (pass, why.clone())));
        }
        unproven
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::history::Escalation;
    use crate::scheduling::{AttemptId, Resolution, TestId};

    const PASS: Verdict = Verdict {
        test: TestId(0),
        attempt: AttemptId(0),
        escalation: Escalation::Own,
        resolution: Resolution::Direct,
        saw_fewer_devices: false,
    };

    fn proofs() -> Proofs {
        let mut proofs = Proofs::default();
        for (name, text) in [("shm", "proof = 'via SHM'"), ("plain", "")] {
            proofs.add(name.into(), toml::from_str(text).unwrap());
        }
        proofs
    }

    #[test]
    fn a_pass_waits_for_its_own_variants_proof() {
        let mut proofs = proofs();
        let found = Evidence {
            proof: Some("via SHM".into()),
            forbidden: None,
        };
        assert!(!proofs.hold(None, PASS) && !proofs.hold(Some("plain"), PASS));
        assert!(proofs.hold(Some("shm"), PASS));
        assert_eq!(proofs.add_evidence(Some("plain"), &found), []);
        assert_eq!(proofs.add_evidence(Some("shm"), &Evidence::default()), []);
        assert_eq!(proofs.add_evidence(Some("shm"), &found), [PASS]);
        assert!(!proofs.hold(Some("shm"), PASS) && proofs.unproven().is_empty());
    }

    #[test]
    fn a_pass_that_is_never_proven_fails_with_the_pattern() {
        let mut proofs = proofs();
        proofs.hold(Some("shm"), PASS);
        let [(verdict, why)] = &proofs.unproven()[..] else {
            panic!("one pass was held");
        };
        assert!(*verdict == PASS && why.contains("\"via SHM\""));
    }
}
