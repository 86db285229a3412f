# What is installed beside the agent's bundle, and the packages of it.
install(TARGETS rankwatch DESTINATION bin)

# The terms of what the program and its agent contain.
set(licences ${PROJECT_BINARY_DIR}/licences)
set(contained ${program_archives} ${agent_zmq} ${agent_dw} */include/stdio.h */libstdc++.a */include/simdjson.h
              */include/fmt/core.h */include/nlohmann/json.hpp */include/CLI/CLI.hpp */utf8cpp/utf8.h
              */include/pmix_server.h)
add_custom_command(
  OUTPUT ${licences}.stamp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${licences} "-DFILES=${contained}" -P ${PROJECT_SOURCE_DIR}/cmake/licences.cmake
  COMMAND ${CMAKE_COMMAND} -E touch ${licences}.stamp
  DEPENDS cmake/licences.cmake
  COMMENT "Collecting the libraries' terms"
  VERBATIM)
add_custom_target(licences-of-libraries ALL DEPENDS ${licences}.stamp)
install(DIRECTORY ${licences} DESTINATION share/doc/rankwatch)

set(manual ${PROJECT_BINARY_DIR}/rankwatch.1)
add_custom_command(
  OUTPUT ${manual}
  COMMAND ${PROJECT_SOURCE_DIR}/packaging/manual.sh $<TARGET_FILE:rankwatch> > ${manual}
  DEPENDS rankwatch packaging/manual.sh
  COMMENT "Writing the manual page")
add_custom_target(manual ALL DEPENDS ${manual})
install(FILES ${manual} DESTINATION share/man/man1)
install(FILES packaging/rankwatch.bash DESTINATION share/bash-completion/completions RENAME rankwatch)
install(FILES packaging/rankwatch.zsh DESTINATION share/zsh/vendor-completions RENAME _rankwatch)
install(DIRECTORY docs DESTINATION share/doc/rankwatch)
install(FILES README.md LICENSE DESTINATION share/doc/rankwatch)
configure_file(packaging/rankwatch-agent@.service.in rankwatch-agent@.service @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rankwatch-agent@.service DESTINATION lib/systemd/system)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME rankwatch-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "cluster job launcher that says why a job died or hung")
set(CPACK_PACKAGE_DESCRIPTION "It starts a multi-node job over SSH or Slurm, and names the rank, host, line and cause.")
set(CPACK_PACKAGE_CONTACT "The rankwatch project")
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/complete_package.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# The agent's bundle has all that it needs, and so has a static program.
if(NOT is_static)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openssh-client)
include(CPack)
