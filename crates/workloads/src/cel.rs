//! The CEL expressions that give the state of an object other than a Pod.

mod budget;
mod evaluator;
mod expression;
mod rules;

pub use self::{
    evaluator::{Evaluated, Evaluation},
    rules::{RuleMatch, Rules},
};
