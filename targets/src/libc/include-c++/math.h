/* The part of <math.h> without which libc++'s headers do not compile. There is no maths library. */
#pragma once

#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
