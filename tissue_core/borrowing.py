"""Array views without reference counts, for the inner loops of numba kernels.

numba updates an atomic reference count whenever a kernel passes an array to a function or takes a row of it.
In the label swap and PatchMatch kernels, that adds about 8% to the CPU time of a replicate.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from numba import types
from numba.extending import intrinsic


def _clear_owners(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Emit LLVM code that copies `value` with a null memory owner in each array, as `numba.carray` has."""
    if isinstance(value_type, types.Array):
        position = context.data_model_manager[value_type].get_field_position("meminfo")
        return builder.insert_value(value, value.type.elements[position](None), position)
    if isinstance(value_type, types.BaseTuple):
        for position, item_type in enumerate(cast(Iterable[Any], value_type)):
            item = _clear_owners(context, builder, item_type, builder.extract_value(value, position))
            value = builder.insert_value(value, item, position)
    elif not isinstance(value_type, types.Number | types.Boolean):
        raise TypeError(f"value contains a {value_type}. Borrow only arrays, numbers and tuples of them.")
    return value


if TYPE_CHECKING:

    def borrow_arrays[Value](value: Value, /) -> Value: ...

else:

    @intrinsic
    def borrow_arrays(typing_context, value_type):
        """Return `value` with each array replaced by a view that is not reference-counted.

        Only kernels can call this function, and only on their arguments, which the caller keeps alive. An
        array that the kernel allocated could be freed while its view is in use. A view must not be returned.

        Parameters
        ----------
        value : ndarray or tuple
            Tuples may be named or nested, and may also contain numbers.

        Returns
        -------
        ndarray or tuple
            Of the same type as `value`, and backed by the same memory.
        """

        def generate_code(context, builder, signature, arguments):
            return _clear_owners(context, builder, value_type, arguments[0])

        return value_type(value_type), generate_code
