# Where an installation keeps the helpers. Only relative paths are compiled in, so it can be moved.
include(GNUInstallDirs)
set(GPUTRAIN_HELPER_DIR ${CMAKE_INSTALL_LIBEXECDIR}/gputrain)
file(RELATIVE_PATH GPUTRAIN_HELPERS_FROM_PROGRAMS
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/gputrain)
file(RELATIVE_PATH GPUTRAIN_HELPERS_FROM_LIBRARIES
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/gputrain)

# cuDNN and the like are found where the build found them, unless LD_LIBRARY_PATH names others.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
