# The kernels of one backend. They have a folder of their own in the build tree, because scikit-build-core
# deletes the top one's objects before every isolated build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
list(REMOVE_ITEM sources ${binding_sources})

# What lies under a folder named cpu or cuda is for that backend alone. The rest is compiled for each.
list(TRANSFORM sources REPLACE "^.*/ffi_src/" "")
list(FILTER sources EXCLUDE REGEX "/${other_backend}/")
list(FILTER sources EXCLUDE REGEX "/hopper\\.cu$")
add_library(${name}_kernels OBJECT ${sources})
target_include_directories(${name}_kernels PUBLIC .)
target_compile_options(${name}_kernels PRIVATE -fno-stack-protector)

# These give the same bits on every backend, so their products are rounded before they are added.
set_source_files_properties(ops/experts/cpu/experts.cc ops/edit_logits/cpu/edit_logits.cc
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# Hopper's matrix instructions exist only in sm_90a, so the files that use them are compiled for that alone.
if(name STREQUAL _cuda)
  file(GLOB_RECURSE hopper_sources CONFIGURE_DEPENDS hopper.cu)
  add_library(_cuda_hopper OBJECT ${hopper_sources})
  target_include_directories(_cuda_hopper PRIVATE .)
  set_target_properties(_cuda_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(_cuda_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a --expt-relaxed-constexpr)
  target_sources(_cuda_kernels INTERFACE $<TARGET_OBJECTS:_cuda_hopper>)
endif()
