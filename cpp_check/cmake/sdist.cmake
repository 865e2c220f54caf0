# Unpacks a source package, pinned by hash, into `folder`. So a build needs nothing but a Python
# package index.
function(voxrecipe_unpack_sdist name release sha256 folder advice)
  if(EXISTS "${folder}/${sha256}.unpacked")
    return()
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  file(WRITE "${folder}/pin.txt" "${name}==${release} --hash=sha256:${sha256}\n")
  # pip runs the sdist's build backend to read its metadata. A wheel build has that at hand.
  if(SKBUILD)
    set(isolation --no-build-isolation)
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pip download --quiet --no-deps ${isolation}
            --no-binary ${name} --require-hashes --requirement pin.txt
    WORKING_DIRECTORY "${folder}"
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "pip could not download ${name} ${release}. ${advice}")
  endif()
  string(REPLACE "-" "_" stem "${name}")
  file(ARCHIVE_EXTRACT INPUT "${folder}/${stem}-${release}.tar.gz" DESTINATION "${folder}")
  file(TOUCH "${folder}/${sha256}.unpacked")
endfunction()
