//! Compiles and evaluates users' CEL expressions, and refuses those that are too large to run here.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    thread,
};

use ::cel::{
    Context, Env, ExecutionError, IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue},
};
use parking_lot::Mutex;
use serde_json::Value;

use super::budget::{Budget, instrument};

pub const MAX_LENGTH: usize = 1024;
const MAX_DEPTH: u16 = 24;
/// The parser can recurse once for each character before it notices the depth, so it runs on a thread
/// with a large stack. Only the pages that it touches take memory.
const PARSER_STACK: usize = 256 << 20;
const CACHED: usize = 256;
pub const TYPE_NAMES: [&str; 10] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));
static COMPILED: LazyLock<Mutex<HashMap<String, Arc<IdedExpr>>>> = LazyLock::new(Mutex::default);

/// An object to which expressions can be put.
pub struct Scope {
    context: Context<'static, 'static>,
    budget: Arc<Mutex<Budget>>,
}

impl Scope {
    pub fn new(object: &Value) -> Result<Self, String> {
        let mut context = Context::with_env(ENV.clone());
        context.add_variable_from_value("self", to_cel(object));
        Ok(Self {
            budget: Budget::install(&mut context)?,
            context,
        })
    }

    /// Whether `expression` is true of the object. A field that is still missing makes it false.
    pub fn is_true(&self, expression: &str) -> Result<bool, String> {
        let program = compile(expression)?;
        self.budget.lock().restart();
        let result = self.context.resolve(&program);
        match (self.budget.lock().exceeded.take(), result) {
            (Some(limit), _) => Err(limit),
            (None, Ok(::cel::Value::Bool(answer))) => Ok(answer),
            (None, Ok(_)) => Err("its result is not true or false".to_owned()),
            (None, Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_))) => Ok(false),
            (None, Err(error)) => Err(error.to_string()),
        }
    }
}

fn compile(expression: &str) -> Result<Arc<IdedExpr>, String> {
    if let Some(program) = COMPILED.lock().get(expression) {
        return Ok(program.clone());
    }
    if expression.len() > MAX_LENGTH {
        return Err(format!("is longer than {MAX_LENGTH} bytes"));
    }
    let program = thread::scope(|scope| {
        let parser = thread::Builder::new()
            .stack_size(PARSER_STACK)
            .spawn_scoped(scope, || parse(expression));
        parser
            .map_err(|error| error.to_string())?
            .join()
            .unwrap_or(Err("does not compile".to_owned()))
    })?;
    let mut compiled = COMPILED.lock();
    if compiled.len() >= CACHED {
        compiled.clear();
    }
    compiled.insert(expression.to_owned(), program.clone());
    Ok(program)
}

fn parse(expression: &str) -> Result<Arc<IdedExpr>, String> {
    let parsed = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(expression);
    let mut program = parsed.map_err(|error| format!("does not compile: {error}"))?;
    check(&program, None, 0)?;
    instrument(&mut program);
    Ok(Arc::new(program))
}

/// Refuses a name that nothing defines, and loops that nest or that build lists.
fn check(node: &IdedExpr, loop_variable: Option<&str>, depth: u16) -> Result<(), String> {
    let each = |nodes: &mut dyn Iterator<Item = &IdedExpr>, variable| {
        for node in nodes {
            check(node, variable, depth + 1)?;
        }
        Ok(())
    };
    match &node.expr {
        _ if depth > MAX_DEPTH => Err(format!("nests deeper than {MAX_DEPTH}")),
        Expr::Ident(name)
            if name == "self"
                || name.starts_with('@')
                || TYPE_NAMES.contains(&name.as_str())
                || Some(name.as_str()) == loop_variable =>
        {
            Ok(())
        }
        Expr::Ident(name) => Err(format!(
            "does not compile: {name} is not defined; the object is `self`"
        )),
        Expr::Comprehension(it) if loop_variable.is_some() || matches!(it.accu_init.expr, Expr::List(_)) => {
            Err("may loop only with exists, exists_one and all, and not one within another".to_owned())
        }
        Expr::Comprehension(it) => each(
            &mut [&it.iter_range, &it.loop_step].into_iter(),
            Some(&it.iter_var),
        ),
        Expr::Call(call) if !is_defined(call) => Err(format!(
            "does not compile: there is no function {}",
            call.func_name
        )),
        Expr::Call(call) => each(
            &mut call.target.as_deref().into_iter().chain(&call.args),
            loop_variable,
        ),
        Expr::List(list) => each(&mut list.elements.iter(), loop_variable),
        Expr::Select(select) => check(&select.operand, loop_variable, depth + 1),
        Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => each(&mut [&entry.key, &entry.value].into_iter(), loop_variable),
            EntryExpr::StructField(_) => Err("may not build a message".to_owned()),
        }),
        Expr::Struct(_) => Err("may not build a message".to_owned()),
        Expr::Literal(_) | Expr::Unspecified => Ok(()),
    }
}

/// The interpreter looks a function up only when it gets to the call, which may be hours after the launch.
/// So the call is tried now, with nulls for its arguments. Any error but an unknown name will do.
fn is_defined(call: &CallExpr) -> bool {
    let null = || IdedExpr {
        id: 0,
        expr: Expr::Literal(LiteralValue::Null),
    };
    let target = call.target.as_ref().map(|_| Box::new(null()));
    let args = call.args.iter().map(|_| null()).collect();
    let trial = IdedExpr {
        id: 0,
        expr: Expr::Call(CallExpr {
            func_name: call.func_name.clone(),
            target,
            args,
        }),
    };
    !matches!(
        Context::with_env(ENV.clone()).resolve(&trial),
        Err(ExecutionError::UndeclaredReference(_))
    )
}

/// Whole numbers are `int`, as in Kubernetes' own CEL, and a null field is one that is not there.
fn to_cel(value: &Value) -> ::cel::Value {
    match value {
        Value::Null => ::cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or(number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            present
                .map(|(name, value)| (name.clone(), to_cel(value)))
                .collect::<HashMap<_, _>>()
                .into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_true(expression: &str, object: &Value) -> Result<bool, String> {
        Scope::new(object)?.is_true(expression)
    }

    #[test]
    fn a_large_object_is_read_within_the_budget_or_the_limit_is_named() {
        let object = json!({"args": vec!["step.done"; 200], "many": (0..40_000).collect::<Vec<_>>(), "text": "a".repeat(1 << 20)});
        let copies = format!("[{}].size() > 0 || true", "self.text,".repeat(40));
        for (expression, expected) in [
            (
                r"self.args.all(a, a.matches('^[a-z]{1,64}\\.done$')) && matches('a', 'a')",
                Ok(true),
            ),
            ("self.args.all(a, size(a + self.text) > 0)", Ok(true)),
            (
                "self.args.exists_one(a, a == 'none') || {'a': self.args}.a[0] in [self.args[1]]",
                Ok(true),
            ),
            (
                "self.many.all(a, a in self.many) || true",
                Err("limit of 1s of CPU time"),
            ),
            ("self.text.matches('(a?){1000}b')", Err("limit of 1s of CPU time")),
            ("'a'.matches(self.text)", Err("limit of 1024 bytes")),
            (&copies, Err("limit of 32 MiB")),
        ] {
            match (is_true(expression, &object), expected) {
                (Err(why), Err(words)) => assert!(why.contains(words), "{expression}: {why}"),
                (answer, expected) => assert_eq!(answer, expected.map_err(str::to_owned), "{expression}"),
            }
        }
    }

    #[test]
    fn evaluates_or_says_why_not() {
        let object = json!({"status": {"done": 2, "items": [], "phase": null}});
        for (expression, expected) in [
            ("self.status.done + 1 == 3", Ok(true)),
            ("self.status.phase == 'Done'", Ok(false)),
            ("self.status.items[0].ok", Ok(false)),
            ("self.spec.absent || self.status.done > 1", Ok(true)),
            ("self.status.done ==", Err("does not compile")),
            ("self.absent && status.done", Err("status is not defined")),
            (
                "self.absent.startswith('a')",
                Err("there is no function startswith"),
            ),
            (
                "self.absent.startsWith('a') || self.absent.matches('a') || size(self.absent) > int('1')",
                Ok(false),
            ),
            ("type(self.status.done) == int && type('a') == string", Ok(true)),
            (
                "timestamp('2030-01-01T00:00:00Z') + duration('1h') > timestamp('2030-01-01T00:30:00Z')",
                Ok(true),
            ),
            ("frobnicate(self)", Err("frobnicate")),
            ("self.status.done", Err("not true or false")),
            ("[1].all(a, [1].all(b, true))", Err("may loop only")),
            ("['a'].map(a, a + a) == []", Err("may loop only")),
            (&"(".repeat(1000), Err("does not compile")),
            (&format!("{}true", "!-".repeat(500)), Err("")),
            (&format!("1{} > 0", "+1".repeat(500)), Err("")),
        ] {
            let answer = is_true(expression, &object);
            assert!(
                answer.as_ref().ok() == expected.as_ref().ok()
                    && answer
                        .as_ref()
                        .err()
                        .zip(expected.err())
                        .is_none_or(|(why, words)| why.contains(words)),
                "{expression}: {answer:?}"
            );
        }
    }
}
