//! Answers for a pytest that accelrun does not drive: plain, under a policy, or only listing tests.

mod foreground;
mod standalone;

use std::os::fd::BorrowedFd;

use accelrun_core::model::env::Env;
use accelrun_lease::{Client, environment};
use accelrun_sys::Error;

use self::standalone::Standalone;
use crate::context::Context;
use crate::protocol::query::{Answer, Query};

pub struct QueryMode(Standalone);

impl QueryMode {
    /// `narrowed` is the environment of a worker whose mask is narrower than the caller's.
    pub fn new(narrowed: Option<Env>) -> Self {
        Self(Standalone::new(narrowed))
    }

    /// A wait for a lease ends when `plugin` becomes readable.
    pub fn answer(
        &mut self,
        query: Query,
        context: &mut Context,
        plugin: BorrowedFd,
    ) -> Result<Answer, Error> {
        Ok(match query {
            Query::Hello(_) => Answer::Welcome(context.welcome()),
            Query::Infer(question) => Answer::Inferred {
                keywords: context.infer(&question),
            },
            Query::Split {
                shard,
                tests,
                fixtures,
            } => {
                let tests = tests
                    .iter()
                    .map(|(id, group, set)| (id.as_str(), *group, fixtures.set(*set)));
                let (own, _) =
                    shard.take(tests, &fixtures.keys, context.pool().vendor, context.env())?;
                Answer::Shard { own }
            }
            Query::Place { policy, workers } => {
                let policy = policy.parse().map_err(Error::usage)?;
                let Client { host, pool, .. } = &context.client;
                let host_devices = context.settings.host_devices;
                let place = |n| environment::by_policy(host, pool, policy, n, host_devices);
                Answer::Placed {
                    placements: (0..workers).map(place).collect::<Result<_, _>>()?,
                }
            }
            Query::Check { markers, is_placed } => Answer::Checked {
                skip: self.0.why_skip(context, &markers, is_placed)?,
            },
            Query::Lease { markers } => Answer::Leased(self.0.lease(context, &markers, plugin)?),
            Query::Hold { tests } => {
                let (ticket, answer) = foreground::hold(context, &tests, plugin)?;
                self.0.ticket = Some(ticket);
                answer
            }
            Query::Command {
                index,
                markers,
                skips,
            } => {
                let ticket = self
                    .0
                    .ticket
                    .as_ref()
                    .ok_or_else(|| Error::failure("a command needs its ports first"))?;
                Answer::Command(
                    foreground::command(context, (index, &markers), ticket, skips)?.into(),
                )
            }
            Query::Release {} => Answer::Released {
                warnings: self.0.release(),
            },
            Query::Unlisted { mut skips } => {
                skips.retain(|(id, reason)| !context.settings.allows_skip(id, reason));
                Answer::Unlisted { skips }
            }
        })
    }
}
