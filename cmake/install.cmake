# What is installed beside the agent's bundle, and the packages of it.
install(TARGETS rankwatch DESTINATION bin)
# Only the tarball has this folder. As DT_RPATH, it holds for the libraries' own libraries too.
set_target_properties(rankwatch PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/rankwatch")
target_link_options(rankwatch PRIVATE -Wl,--disable-new-dtags)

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
set(CPACK_PACKAGE_FILE_NAME rankwatch-${PROJECT_VERSION}-linux-x86_64)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "cluster job launcher that says why a job died or hung")
set(CPACK_PACKAGE_DESCRIPTION "It starts a multi-node job over SSH or Slurm, and names the rank, host, line and cause.")
set(CPACK_PACKAGE_CONTACT "The rankwatch project")
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/complete_package.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openssh-client)
include(CPack)
