"""The built-in calculator. It walks a syntax tree and runs no code, in decimal arithmetic of a fixed precision."""

import ast
import operator
from collections.abc import Callable
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal, Inexact, Overflow, localcontext
from typing import Final

MAX_LENGTH: Final = 1000
_CONTEXT: Final = Context(prec=50, Emax=999, Emin=-999, rounding=ROUND_HALF_UP)


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    return (left / right).to_integral_value(ROUND_FLOOR)


def _round(value: Decimal, places: Decimal = Decimal(0)) -> Decimal:
    return value.quantize(Decimal(1).scaleb(-places))


_OPERATORS: Final[dict[type, Callable[..., Decimal]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda left, right: (left % right + right) % right,  # with the sign of the divisor, as in Python
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: Final[dict[str, Callable[..., Decimal]]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "sqrt": Decimal.sqrt,
}


def calculator(expression: str) -> str:
    """Work out arithmetic, such as (2 + 3.5) * 4, with + - * / // % ** and abs, min, max, round and sqrt."""
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
    source = " ".join(expression.replace("^", "**").split())
    try:
        with localcontext(_CONTEXT) as context:
            value = +_value(ast.parse(source, mode="eval").body, source)
            # After rounding, the last digits are noise: 1 / 3 * 3 is 1.
            context.prec = 30 if context.flags[Inexact] else context.prec
            value = value.normalize()
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    except Overflow:
        raise ValueError("the result is too large") from None
    except ArithmeticError:
        raise ValueError("the result is not defined") from None
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("this is not an arithmetic expression") from None
    if not value.is_finite():
        raise ValueError("the result is not defined")
    return format(value, "f" if abs(value.adjusted()) < context.prec else "e")


def _value(node: ast.expr, source: str) -> Decimal:
    match node:
        case ast.Constant(value=int() | float()) if not isinstance(node.value, bool):
            return Decimal(ast.get_source_segment(source, node) or "")  # as written, and not as the nearest float
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, source), _value(right, source))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, source))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_value(argument, source) for argument in arguments))
    raise TypeError
