//! Limits the CPU time and the memory of one evaluation of a CEL expression.
//!
//! A thread cannot be interrupted, and the interpreter has no limits of its own. So the expression is
//! rewritten to ask a [`Budget`] before each call, and to report whatever it is about to copy.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use ::cel::{
    Context, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};
use parking_lot::Mutex;
use regex_automata::meta::Regex;
use rustix::time::{ClockId, clock_gettime};

/// It is CPU time, so a busy or throttled operator fails no expression.
const CPU_LIMIT: Duration = Duration::from_secs(1);
const MEMORY_LIMIT: usize = 32 << 20;
/// One match cannot be interrupted either. At worst it takes as many steps as the length of the text times
/// the size of the compiled pattern, and this many take about a second.
const MATCH_LIMIT: usize = 1 << 32;
/// Roughly what the interpreter needs for each value, besides its text.
const VALUE_SIZE: usize = 64;

// No user can write these names.
const CHECK: &str = "@check";
const NEXT_ITEM: &str = "@next_item";
const COPY: &str = "@copy";
const MATCHES: &str = "@matches";

pub fn instrument(node: &mut IdedExpr) {
    instrument_operands(node);
    if matches!(node.expr, Expr::Call(_)) {
        guard(node, CHECK);
    }
}

fn instrument_operands(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(it) => {
            if it.func_name == "matches" {
                MATCHES.clone_into(&mut it.func_name);
                it.args.splice(..0, it.target.take().map(|target| *target));
            }
            let copies = it.func_name == operators::ADD;
            it.target
                .as_deref_mut()
                .into_iter()
                .chain(&mut it.args)
                .for_each(if copies { instrument_copy } else { instrument });
        }
        Expr::Comprehension(it) => {
            instrument(&mut it.iter_range);
            // The interpreter recognizes `all` and `exists` by the step's outermost call.
            instrument_operands(&mut it.loop_step);
            guard(&mut it.loop_cond, NEXT_ITEM);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(instrument_copy),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    [&mut entry.key, &mut entry.value]
                        .into_iter()
                        .for_each(instrument_copy);
                }
            }
        }
        Expr::Select(select) => instrument(&mut select.operand),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}

fn instrument_copy(node: &mut IdedExpr) {
    let is_small = match &node.expr {
        Expr::Ident(name) => super::expression::TYPE_NAMES.contains(&name.as_str()),
        other => matches!(other, Expr::Literal(_)),
    };
    if !is_small {
        instrument(node);
        *node = call(COPY, vec![mem::take(node)]);
    }
}

/// Turns `node` into `function() ? node : null`. The function either gives true or fails.
fn guard(node: &mut IdedExpr, function: &str) {
    let null = IdedExpr {
        id: 0,
        expr: Expr::Literal(LiteralValue::Null),
    };
    *node = call(
        operators::CONDITIONAL,
        vec![call(function, Vec::new()), mem::take(node), null],
    );
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr {
        id: 0,
        expr: Expr::Call(CallExpr {
            func_name: function.to_owned(),
            target: None,
            args,
        }),
    }
}

/// What the evaluations on one thread have spent since [`Self::restart`].
#[derive(Default)]
pub struct Budget {
    began: Duration,
    copied: usize,
    /// What had been copied when the first loop began. The copies for one item are freed before the next.
    copied_before_loop: Option<usize>,
    patterns: HashMap<String, Regex>,
    pattern_memory: usize,
    /// The limit that was passed. CEL's `||` can swallow an error, so it is remembered here.
    pub exceeded: Option<String>,
}

impl Budget {
    /// Gives `context` the functions that [`instrument`] adds.
    pub fn install(context: &mut Context<'_, '_>) -> Result<Arc<Mutex<Self>>, String> {
        let budget = Arc::<Mutex<Self>>::default();
        let [check, next_item, copy, matches] = [(); 4].map(|()| budget.clone());
        let added = [
            context.add_function(CHECK, move || check.lock().check()),
            context.add_function(NEXT_ITEM, move || next_item.lock().next_item()),
            context.add_function(COPY, move |value: Value| copy.lock().copy(value)),
            context.add_function(MATCHES, move |text: Arc<String>, pattern: Arc<String>| {
                matches.lock().matches(&text, &pattern)
            }),
        ];
        added
            .into_iter()
            .collect::<Result<(), _>>()
            .map(|()| budget)
            .map_err(|error| error.to_string())
    }

    pub fn restart(&mut self) {
        *self = Self {
            began: cpu_time(),
            ..Self::default()
        };
    }

    fn check(&mut self) -> Result<bool, ExecutionError> {
        if cpu_time().saturating_sub(self.began) > CPU_LIMIT {
            self.exceeded
                .get_or_insert(format!("needs more than the limit of {CPU_LIMIT:?} of CPU time"));
        } else if self.copied.saturating_add(self.pattern_memory) > MEMORY_LIMIT {
            self.exceeded.get_or_insert(format!(
                "needs more than the limit of {} MiB of memory",
                MEMORY_LIMIT >> 20
            ));
        }
        self.exceeded.as_ref().map_or(Ok(true), |limit| {
            Err(ExecutionError::function_error("the expression", limit))
        })
    }

    fn next_item(&mut self) -> Result<bool, ExecutionError> {
        self.copied = *self.copied_before_loop.get_or_insert(self.copied);
        self.check()
    }

    fn copy(&mut self, value: Value) -> Result<Value, ExecutionError> {
        self.copied = self.copied.saturating_add(size(&value));
        self.check().map(|_| value)
    }

    /// The interpreter's own function compiles its pattern again for each item of a loop.
    fn matches(&mut self, text: &str, pattern: &str) -> Result<bool, ExecutionError> {
        if !self.patterns.contains_key(pattern) {
            if pattern.len() > super::expression::MAX_LENGTH {
                self.exceeded.get_or_insert(format!(
                    "has a pattern longer than the limit of {} bytes",
                    super::expression::MAX_LENGTH
                ));
                return self.check();
            }
            let compiled = Regex::new(pattern).map_err(|error| {
                ExecutionError::function_error("matches", taskaction_api::text::error_chain(&error))
            })?;
            self.pattern_memory += compiled.memory_usage();
            self.patterns.insert(pattern.to_owned(), compiled);
        }
        if self
            .patterns
            .get(pattern)
            .is_some_and(|regex| regex.memory_usage().saturating_mul(text.len()) > MATCH_LIMIT)
        {
            self.exceeded.get_or_insert(format!("matches so large a pattern against so long a text that it could pass the limit of {CPU_LIMIT:?} of CPU time"));
        }
        self.check()?;
        Ok(self
            .patterns
            .get(pattern)
            .is_some_and(|regex| regex.is_match(text)))
    }
}

fn size(value: &Value) -> usize {
    VALUE_SIZE
        + match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(items) => items.iter().map(size).sum(),
            Value::Map(map) => map
                .map
                .iter()
                .map(|(key, value)| size(&key.into()) + size(value))
                .sum(),
            _ => 0,
        }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}
