# The kernels of one backend. They have a folder of their own in the build tree, because scikit-build-core
# deletes the top one's objects before every isolated build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
list(REMOVE_ITEM sources ${binding_sources})

# What lies under a folder named cpu or cuda is for that backend alone. The rest is compiled for each.
list(TRANSFORM sources REPLACE "^.*/ffi_src/" "")
list(FILTER sources EXCLUDE REGEX "/${other_backend}/")
add_library(${name}_kernels OBJECT ${sources})
target_include_directories(${name}_kernels PUBLIC .)
target_compile_options(${name}_kernels PRIVATE -fno-stack-protector)

# combine gives the same bits on every backend, so its products are rounded before they are added.
set_source_files_properties(ops/experts/cpu/experts.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
