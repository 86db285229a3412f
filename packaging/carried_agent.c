/* Puts the agent's bundle into the rankwatch program. launcher/members/carried_agent.cc reads it. */
#define CARRY(name, path)                                                                              \
  __asm__(".pushsection .rodata." #name ", \"a\"\n.balign 16\n.globl " #name ", " #name "_end\n" #name \
          ":\n.incbin \"" path "\"\n" #name "_end:\n.popsection\n")

#define CARRY_BUNDLE(name, build)                  \
  CARRY(name##_id, build "/libexec/rankwatch/id"); \
  CARRY(name##_files, build "/bundle-files");      \
  CARRY(name##_upload, build "/libexec/rankwatch/upload")

CARRY_BUNDLE(rankwatch_agent, OWN_BUILD);
#ifdef AARCH64_BUILD
CARRY_BUNDLE(rankwatch_aarch64_agent, AARCH64_BUILD);
#endif
