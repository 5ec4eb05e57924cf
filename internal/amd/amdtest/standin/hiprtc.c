// The stand-in's hiprtc. A code object is the target's name and the source.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_PROGRAM = 4, COMPILATION = 6 };

struct program {
  char *source, *code;
  const char *log;
};

const char *hiprtcGetErrorString(int result) {
  return result == COMPILATION ? "HIPRTC_ERROR_COMPILATION" : result ? "HIPRTC_ERROR" : "HIPRTC_SUCCESS";
}

int hiprtcCreateProgram(struct program **program, const char *source, const char *name, int headers,
                        const char **texts, const char **names) {
  (void)name, (void)headers, (void)texts, (void)names;
  *program = malloc(sizeof **program);
  **program = (struct program){.source = strdup(source), .log = ""};
  return SUCCESS;
}

int hiprtcCompileProgram(struct program *program, int count, const char **options) {
  char arch[16] = "";
  for (int i = 0; i < count; i++) sscanf(options[i], "--offload-arch=%15[a-z0-9]", arch);
  if (!strncmp(arch, "gfx", 3) && asprintf(&program->code, "built for %s\n%s", arch, program->source) > 0)
    return SUCCESS;
  program->log = "error: invalid target ID";
  return COMPILATION;
}

int hiprtcGetProgramLogSize(struct program *program, size_t *size) {
  *size = strlen(program->log) + 1;
  return SUCCESS;
}

int hiprtcGetProgramLog(struct program *program, char *log) {
  strcpy(log, program->log);
  return SUCCESS;
}

int hiprtcGetCodeSize(struct program *program, size_t *size) {
  if (!program->code) return INVALID_PROGRAM;
  *size = strlen(program->code) + 1;
  return SUCCESS;
}

int hiprtcGetCode(struct program *program, char *code) {
  if (!program->code) return INVALID_PROGRAM;
  strcpy(code, program->code);
  return SUCCESS;
}

int hiprtcDestroyProgram(struct program **program) {
  free((*program)->source);
  free((*program)->code);
  free(*program);
  *program = NULL;
  return SUCCESS;
}
