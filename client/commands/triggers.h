// Sending events, and looking at what came of them.

#ifndef CLIENT_COMMANDS_TRIGGERS_H_
#define CLIENT_COMMANDS_TRIGGERS_H_

#include "client/commands/commands.h"

namespace buildml::client {

CommandGroup AddTriggerCommand;
// Commands that go under `repo`.
CommandGroup AddDeliveryCommands;

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_TRIGGERS_H_
