cmake_minimum_required(VERSION 3.19)
project(leakbench LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import unicorn; print(unicorn.__path__[0], end='')"
  OUTPUT_VARIABLE UNICORN_DIR COMMAND_ERROR_IS_FATAL ANY)

# STABLE_ABI has an effect only where scripts/wheel asks for it.
nanobind_add_module(_statistics NOMINSIZE STABLE_ABI analysis/native/bindings.cpp)
install(TARGETS _statistics LIBRARY DESTINATION leakbench/analysis)

nanobind_add_module(_inputs NOMINSIZE STABLE_ABI targets/native/bindings.cpp)
target_include_directories(_inputs PRIVATE targets/src/harness)
target_compile_options(_inputs PRIVATE -ffp-contract=off)
install(TARGETS _inputs LIBRARY DESTINATION leakbench/targets)

set(EMULATOR bindings board convert datapath evaluate hooks interpreter lane_groups lane_samples lane_traces
  lane_wires lanes lockstep lockstep_bindings machine machine_wires marks probe_bindings probe_scores probes
  symbolic symbolic_memory taint tracker_bindings)
list(TRANSFORM EMULATOR REPLACE "(.+)" "simulator/native/\\1.cpp")
nanobind_add_module(_emulator NOMINSIZE STABLE_ABI ${EMULATOR})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(avx2_lanes OBJECT simulator/native/lanes.cpp)
  set_target_properties(avx2_lanes PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(avx2_lanes PRIVATE targets/src/harness)
  target_compile_options(avx2_lanes PRIVATE -mavx2 -DLB_AVX2 -fno-strict-aliasing)
  target_compile_definitions(_emulator PRIVATE LB_HAS_AVX2)
  target_link_libraries(_emulator PRIVATE avx2_lanes)
endif()
target_include_directories(_emulator PRIVATE targets/src/harness)
target_include_directories(_emulator SYSTEM PRIVATE "${UNICORN_DIR}/include")
# The lock-step engine reads a row of words as elements of any size.
target_compile_options(_emulator PRIVATE -ffp-contract=off -fno-strict-aliasing)
target_link_libraries(_emulator PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _emulator LIBRARY DESTINATION leakbench/simulator)
