"""The types of the arrays that Python hands to kernels, which refuse any other dtype or rank."""

from typing import Annotated

import numpy as np

U8_1D = Annotated[np.ndarray, np.uint8, 1]
U8_2D = Annotated[np.ndarray, np.uint8, 2]
I8_4D = Annotated[np.ndarray, np.int8, 4]
I16_1D = Annotated[np.ndarray, np.int16, 1]
I16_2D = Annotated[np.ndarray, np.int16, 2]
I16_3D = Annotated[np.ndarray, np.int16, 3]
I32_1D = Annotated[np.ndarray, np.int32, 1]
I32_2D = Annotated[np.ndarray, np.int32, 2]
I32_3D = Annotated[np.ndarray, np.int32, 3]
U16_2D = Annotated[np.ndarray, np.uint16, 2]
U32_1D = Annotated[np.ndarray, np.uint32, 1]
U32_2D = Annotated[np.ndarray, np.uint32, 2]
I64_1D = Annotated[np.ndarray, np.int64, 1]
I64_2D = Annotated[np.ndarray, np.int64, 2]
I64_3D = Annotated[np.ndarray, np.int64, 3]
F32_1D = Annotated[np.ndarray, np.float32, 1]
F32_2D = Annotated[np.ndarray, np.float32, 2]
F32_3D = Annotated[np.ndarray, np.float32, 3]
F64_1D = Annotated[np.ndarray, np.float64, 1]
F64_2D = Annotated[np.ndarray, np.float64, 2]
