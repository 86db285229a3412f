/* Puts the agent's bundle into the rankwatch program. launcher/members/carried_agent.cc reads it. */
#define CARRY(name, path)                                                                              \
  __asm__(".pushsection .rodata." #name ", \"a\"\n.balign 16\n.globl " #name ", " #name "_end\n" #name \
          ":\n.incbin \"" path "\"\n" #name "_end:\n.popsection\n")

CARRY(rankwatch_agent_id, BUNDLE "/id");
CARRY(rankwatch_agent_files, FILE_LIST);
CARRY(rankwatch_agent_upload, BUNDLE "/upload");
