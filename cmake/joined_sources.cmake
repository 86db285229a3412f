# Compiles the files of each folder as one. Most of a file's time goes to the headers and templates that its neighbours
# use too, so this takes a third of the time. Two files of a folder must therefore not define the same name.
#
# CMake's own unity builds name the files by absolute paths, which would keep checkouts from sharing ccache's entries.
function(join_by_folder result)
  set(folders "")
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET path PARENT_PATH folder)
    string(REPLACE "/" "-" folder ${folder})
    list(APPEND folders ${folder})
    string(APPEND includes_of_${folder} "#include \"${path}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(joined "")
  foreach(folder IN LISTS folders)
    list(APPEND joined ${PROJECT_BINARY_DIR}/joined/${folder}.cc)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/joined/${folder}.cc CONTENT "${includes_of_${folder}}" @ONLY)
  endforeach()
  set(${result} ${joined} PARENT_SCOPE)
endfunction()
