//! The expressions of `\set`, `\if` and `\assert`.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::functions::{Function, NAMED};
use super::random::{Law, Site};
use super::{Dice, Names, Slot, Value, Variables};
use crate::model::regex;

const MOST_TOKENS: usize = 1_000;
pub const DEEPEST_NESTING: usize = 64;

const RANDOM: [(&str, Law, usize); 4] = [
    ("random", Law::Uniform, 2),
    ("random_exponential", Law::Exponential, 3),
    ("random_gaussian", Law::Gaussian, 3),
    ("random_zipfian", Law::Zipfian, 3),
];

// How tightly the operators bind, loosest first.
const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const IS: u8 = 4;
const COMPARISON: u8 = 5;
const BITS: u8 = 6;
const SUM: u8 = 7;
const PRODUCT: u8 = 8;
const SIGN: u8 = 9;

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    Constant(Value),
    Variable(Slot),
    /// psql's `:{?name}`.
    IsSet(Slot),
    Call(Function, Vec<Self>),
    Random(Law, Site, Vec<Self>),
    /// `AND` stops at false, and `OR` at true.
    Logic {
        stops_at: bool,
        sides: Box<[Self; 2]>,
    },
    /// A condition, its result, and the result otherwise.
    Case(Box<[Self; 3]>),
}

/// The draws of a script so far, each by the variable that it sets.
pub type Draws = Vec<String>;

impl Expression {
    /// `target` names the variable that it sets, if any.
    pub(super) fn parse_for(
        text: &str,
        target: &str,
        names: &mut Names,
        draws: &mut Draws,
    ) -> Result<Self, String> {
        let token_pattern = regex!(
            r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|:\{\?\w+\}|:?\w+|'(?:[^']|'')*'|<<|>>|<=|>=|<>|!=|\S"
        );
        let found = token_pattern.find_iter(text).map(|token| token.as_str());
        let tokens = Vec::from_iter(found.take(MOST_TOKENS + 1));
        if tokens.len() > MOST_TOKENS {
            return Err(format!(
                "the limit for an expression is {MOST_TOKENS} words and signs; split it"
            ));
        }
        let mut parser = Parser {
            rest: &tokens,
            depth: 0,
            target,
            names,
            draws,
        };
        let expression = parser.expression(0)?;
        match parser.rest {
            [] => Ok(expression),
            _ => Err(parser.expected("an operator")),
        }
    }

    /// For an expression that sets `target` outside a script.
    pub fn drawing(text: &str, target: &str, names: &mut Names) -> Result<Self, String> {
        Self::parse_for(text, target, names, &mut Draws::new())
    }

    /// For an expression that stands alone, and so must draw nothing.
    pub fn parse(text: &str, names: &mut Names) -> Result<Self, String> {
        let mut draws = Draws::new();
        let expression = Self::parse_for(text, "", names, &mut draws)?;
        draws
            .is_empty()
            .then_some(expression)
            .ok_or_else(|| "it cannot draw a number; draw it with \\set in the script".into())
    }

    pub fn variables(&self) -> Vec<Slot> {
        match self {
            Self::Variable(slot) => vec![*slot],
            _ => self.parts().iter().flat_map(Self::variables).collect(),
        }
    }

    /// The numbers that it spells out.
    pub fn constants(&self) -> Vec<f64> {
        match self {
            Self::Constant(value) => Vec::from_iter(value.float()),
            _ => self.parts().iter().flat_map(Self::constants).collect(),
        }
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::Constant(_) | Self::Variable(_) | Self::IsSet(_) => &[],
            Self::Call(_, parts) | Self::Random(_, _, parts) => parts,
            Self::Logic { sides, .. } => &sides[..],
            Self::Case(parts) => &parts[..],
        }
    }

    pub fn evaluate(
        &self,
        variables: &Variables,
        names: &Names,
        dice: &Dice,
    ) -> Result<Value, String> {
        let value = |part: &Self| part.evaluate(variables, names, dice);
        let operands = |parts: &[Self]| -> Result<SmallVec<[Value; 3]>, String> {
            parts
                .iter()
                .map(|part| value(part).map(Value::interpreted))
                .collect()
        };
        match self {
            Self::Constant(constant) => Ok(constant.clone()),
            Self::Variable(slot) => variables
                .get(*slot)
                .cloned()
                .ok_or_else(|| names.unset(*slot)),
            Self::IsSet(slot) => Ok(Value::Bool(variables.get(*slot).is_some())),
            Self::Call(function, parts) => function.call(&operands(parts)?),
            Self::Random(law, site, parts) => {
                let given = operands(parts)?;
                if given.contains(&Value::Null) {
                    return Ok(Value::Null);
                }
                let parameter = given.get(2).map_or(Ok(0.0), Value::float)?;
                dice.draw(*site, *law, [given[0].int()?, given[1].int()?], parameter)
                    .map(Value::Int)
            }
            Self::Logic { stops_at, sides } => {
                for side in &**sides {
                    match value(side)? {
                        Value::Null => return Ok(Value::Null),
                        side if side.truth()? == *stops_at => return Ok(Value::Bool(*stops_at)),
                        _ => {}
                    }
                }
                Ok(Value::Bool(!stops_at))
            }
            Self::Case(parts) => value(&parts[if value(&parts[0])?.truth()? { 1 } else { 2 }]),
        }
    }

    fn negated(self) -> Self {
        Self::Call(Function::Not, vec![self])
    }
}

struct Parser<'a> {
    rest: &'a [&'a str],
    depth: usize,
    target: &'a str,
    names: &'a mut Names,
    draws: &'a mut Draws,
}

impl Parser<'_> {
    fn expected(&self, wanted: &str) -> String {
        match self.rest.first() {
            Some(token) => format!("expected {wanted}, but found `{token:.40}`"),
            None => format!("expected {wanted}, but the expression ends"),
        }
    }

    fn eat(&mut self, word: &str) -> bool {
        let is_next = self
            .rest
            .first()
            .is_some_and(|it| it.eq_ignore_ascii_case(word));
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn expect(&mut self, word: &str) -> Result<(), String> {
        self.eat(word)
            .then_some(())
            .ok_or_else(|| self.expected(&format!("`{word}`")))
    }

    /// Takes in the operators that bind more tightly than `looser`.
    fn expression(&mut self, looser: u8) -> Result<Expression, String> {
        self.depth += 1;
        if self.depth > DEEPEST_NESTING {
            return Err(format!(
                "the limit for nesting is {DEEPEST_NESTING} levels; split the expression"
            ));
        }
        let mut left = self.operand()?;
        while let Some((operator, rest)) = self.rest.split_first() {
            let operator = operator.to_ascii_lowercase();
            let (strength, function) = match operator.as_str() {
                "or" => (OR, None),
                "and" => (AND, None),
                "is" | "isnull" | "notnull" => (IS, None),
                "=" | "<>" | "!=" => (COMPARISON, Some(Function::Equal)),
                "<" | ">" => (COMPARISON, Some(Function::Less)),
                "<=" | ">=" => (COMPARISON, Some(Function::AtMost)),
                "|" => (BITS, Some(Function::BitOr)),
                "#" => (BITS, Some(Function::BitXor)),
                "&" => (BITS, Some(Function::BitAnd)),
                "<<" => (BITS, Some(Function::ShiftLeft)),
                ">>" => (BITS, Some(Function::ShiftRight)),
                "+" => (SUM, Some(Function::Add)),
                "-" => (SUM, Some(Function::Subtract)),
                "*" => (PRODUCT, Some(Function::Multiply)),
                "/" => (PRODUCT, Some(Function::Divide)),
                "%" => (PRODUCT, Some(Function::Modulo)),
                _ => break,
            };
            if strength <= looser {
                break;
            }
            self.rest = rest;
            if strength == IS {
                left = self.test(left, &operator)?;
                continue;
            }
            let right = self.expression(strength)?;
            left = match (function, operator.as_str()) {
                (None, _) => Expression::Logic {
                    stops_at: strength == OR,
                    sides: [left, right].into(),
                },
                (Some(function), ">" | ">=") => Expression::Call(function, vec![right, left]),
                (Some(function), "<>" | "!=") => {
                    Expression::Call(function, vec![left, right]).negated()
                }
                (Some(function), _) => Expression::Call(function, vec![left, right]),
            };
        }
        self.depth -= 1;
        Ok(left)
    }

    /// What follows `IS`, `ISNULL` or `NOTNULL`.
    fn test(&mut self, left: Expression, operator: &str) -> Result<Expression, String> {
        let is_negated = operator == "notnull" || (operator == "is" && self.eat("not"));
        let against = match operator {
            "is" => self
                .keyword()
                .ok_or_else(|| self.expected("NULL, TRUE or FALSE"))?,
            _ => Value::Null,
        };
        let test = Expression::Call(Function::Is, vec![left, Expression::Constant(against)]);
        Ok(if is_negated { test.negated() } else { test })
    }

    fn keyword(&mut self) -> Option<Value> {
        let all = [
            ("null", Value::Null),
            ("true", Value::Bool(true)),
            ("false", Value::Bool(false)),
        ];
        Some(all.into_iter().find(|(word, _)| self.eat(word))?.1)
    }

    fn operand(&mut self) -> Result<Expression, String> {
        let whole = |number| Expression::Constant(Value::Int(number));
        if let Some(value) = self.keyword() {
            return Ok(Expression::Constant(value));
        }
        let missing = self.expected("a value");
        let (token, rest) = self.rest.split_first().ok_or(&missing)?;
        self.rest = rest;
        Ok(match token.to_ascii_lowercase().as_bytes() {
            b"(" => {
                let inner = self.expression(0)?;
                self.expect(")")?;
                inner
            }
            b"+" => self.expression(SIGN)?,
            b"-" if self.eat("9223372036854775808") => whole(i64::MIN),
            b"-" => Expression::Call(Function::Subtract, vec![whole(0), self.expression(SIGN)?]),
            b"~" => Expression::Call(Function::BitXor, vec![whole(-1), self.expression(BITS)?]),
            b"not" => self.expression(NOT)?.negated(),
            b"case" => self.case()?,
            [b':', b'{', ..] => Expression::IsSet(self.names.add(&token[3..token.len() - 1])),
            [b':', _, ..] => Expression::Variable(self.names.add(&token[1..])),
            [b'\'', .., b'\''] => Expression::Constant(Value::Text(
                token[1..token.len() - 1].replace("''", "'").into(),
            )),
            digits if digits.iter().all(u8::is_ascii_digit) => whole(
                token
                    .parse()
                    .map_err(|_| format!("{token:.40} is too large for a whole number"))?,
            ),
            [b'0'..=b'9' | b'.', ..] => {
                Expression::Constant(Value::Float(token.parse().map_err(|_| missing)?))
            }
            _ if self.eat("(") => self.call(&token.to_ascii_lowercase())?,
            [b'a'..=b'z' | b'_', ..] => {
                return Err(format!("{missing}; a variable is written :{token:.40}"));
            }
            _ => return Err(missing),
        })
    }

    fn case(&mut self) -> Result<Expression, String> {
        let mut branches = Vec::new();
        self.expect("when")?;
        while branches.is_empty() || self.eat("when") {
            let condition = self.expression(0)?;
            self.expect("then")?;
            branches.push((condition, self.expression(0)?));
        }
        let otherwise = match self.eat("else") {
            true => self.expression(0)?,
            false => Expression::Constant(Value::Null),
        };
        self.expect("end")?;
        let nest = |otherwise, (condition, result)| {
            Expression::Case([condition, result, otherwise].into())
        };
        Ok(branches.into_iter().rfold(otherwise, nest))
    }

    fn call(&mut self, name: &str) -> Result<Expression, String> {
        let mut parts = Vec::new();
        while !self.eat(")") {
            if !parts.is_empty() && !self.eat(",") {
                return Err(self.expected("`,` or `)`"));
            }
            parts.push(self.expression(0)?);
        }
        let miscounted = |wanted: String| {
            Err(format!(
                "{name}() takes {wanted} arguments, not {}",
                parts.len()
            ))
        };
        if let Some(&(_, law, count)) = RANDOM.iter().find(|row| row.0 == name) {
            return match parts.len() == count {
                true => Ok(Expression::Random(law, self.site(), parts)),
                false => miscounted(count.to_string()),
            };
        }
        let Some((_, function, counts)) = NAMED.iter().find(|row| row.0 == name) else {
            let known = NAMED.iter().map(|row| row.0).chain(RANDOM.map(|row| row.0));
            return Err(format!(
                "there is no function {name:.40}(); choose from {}",
                Vec::from_iter(known).join(", ")
            ));
        };
        match (counts.start(), counts.end()) {
            _ if counts.contains(&parts.len()) => {}
            (fewest, most) if fewest == most => return miscounted(most.to_string()),
            (fewest, most) => return miscounted(format!("{fewest} to {most}")),
        }
        if function.takes_seed() && parts.len() < *counts.end() {
            parts.push(Expression::Variable(Names::DEFAULT_SEED));
        }
        Ok(Expression::Call(*function, parts))
    }

    fn site(&mut self) -> Site {
        let earlier = self
            .draws
            .iter()
            .filter(|name| *name == self.target)
            .count();
        let mut hasher = fnv::FnvHasher::default();
        (self.target, earlier as u32).hash(&mut hasher);
        self.draws.push(self.target.into());
        Site {
            salt: hasher.finish(),
        }
    }
}
