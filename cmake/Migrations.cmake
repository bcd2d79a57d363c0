# Writes a source file that defines Migrations(), from migrations/*.sql in the order of their names.
function(buildml_embed_migrations out)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/migrations/*.sql)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(scripts "")
  foreach(file IN LISTS files)
    file(READ ${file} text)
    string(APPEND scripts "R\"migration(${text})migration\",\n")
  endforeach()
  file(CONFIGURE OUTPUT ${out} @ONLY CONTENT [[
#include "server/storage/db/migrate.h"
std::vector<std::string> buildml::server::Migrations() { return {
@scripts@}; }
]])
endfunction()
