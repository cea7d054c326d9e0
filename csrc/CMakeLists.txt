# libtensorkit without Python, as the target tensorkit::tensorkit. BUILD_SHARED_LIBS picks its kind.
cmake_minimum_required(VERSION 3.16...3.31)

file(STRINGS tensorkit.h version_line REGEX "define TENSORKIT_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(tensorkit VERSION ${version} LANGUAGES C)
include(GNUInstallDirs)

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "tensorkit needs GCC or Clang. With Visual Studio, pass -T ClangCL.")
endif()

# These follow the build type's flags, so the kernels are optimised in a debug build too.
set(TENSORKIT_CFLAGS "" CACHE STRING "Compiler flags that override the library's own")
separate_arguments(overrides NATIVE_COMMAND "${TENSORKIT_CFLAGS}")
file(STRINGS compile_flags.txt flags)
list(APPEND flags ${overrides})
if(MSVC)
  list(FILTER flags EXCLUDE REGEX "^-fvisibility")
  list(TRANSFORM flags PREPEND "/clang:")
  list(APPEND flags /D_CRT_SECURE_NO_WARNINGS)
endif()

# The kernels take most of the time, and are the same in a static and a shared library.
file(GLOB sources CONFIGURE_DEPENDS */*.c)
file(GLOB kernels CONFIGURE_DEPENDS targets/*_*.c)
list(REMOVE_ITEM sources ${kernels})
add_library(tensorkit_kernels OBJECT ${kernels})
target_compile_options(tensorkit_kernels PRIVATE ${flags})

add_library(tensorkit ${sources} $<TARGET_OBJECTS:tensorkit_kernels>)
add_library(tensorkit::tensorkit ALIAS tensorkit)
target_compile_options(tensorkit PRIVATE ${flags})
set_target_properties(tensorkit PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  DEFINE_SYMBOL TK_BUILD_SHARED)
set_target_properties(tensorkit tensorkit_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  UNITY_BUILD OFF) # each file in targets/ defines the same names for another instruction set

# A copy, so that users of add_subdirectory do not get the private headers on their path.
configure_file(tensorkit.h include/tensorkit.h COPYONLY)
target_include_directories(tensorkit INTERFACE
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")

if(UNIX)
  target_compile_options(tensorkit PRIVATE -pthread)
  target_link_libraries(tensorkit PRIVATE m -pthread)
  if(NOT BUILD_SHARED_LIBS)
    set(PC_LINK_FLAGS "-lm -pthread")
  elseif(NOT APPLE)
    # nodelete: dlclose must not unmap the code under a waiting worker.
    target_link_options(tensorkit PRIVATE "LINKER:-z,nodelete"
      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/package/exports.map")
  endif()
endif()

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/tensorkit")
file(RELATIVE_PATH PC_TO_INCLUDE_DIR
  "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(package/tensorkit.pc.in tensorkit.pc @ONLY)
configure_file(package/tensorkit-config-version.cmake.in tensorkit-config-version.cmake @ONLY)
install(TARGETS tensorkit EXPORT tensorkit)
install(EXPORT tensorkit NAMESPACE tensorkit:: FILE tensorkit-config.cmake DESTINATION "${config_dir}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/tensorkit-config-version.cmake" DESTINATION "${config_dir}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/tensorkit.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES tensorkit.h TYPE INCLUDE)
